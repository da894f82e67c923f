#include "src/push/nessie/backoff.h"

#include "src/base/thread.h"

#define REST_FACTOR 10
#define MAX_REST_MS ((int64_t)10 * 60 * 1000)

struct backoff {
    char *hash;
    int64_t until_ms;
    GError *failure;
};

static void rest_free(void *data)
{
    struct backoff *backoff = data;
    g_free(backoff->hash);
    g_error_free(backoff->failure);
    g_free(backoff);
}

floe_backoffs *floe_backoffs_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, rest_free);
}

bool floe_backoffs_check(floe_backoffs *backoffs, const struct floe_nessie_ref *ref, GError **error)
{
    const struct backoff *backoff = g_hash_table_lookup(backoffs, ref->name);
    return !backoff || !g_str_equal(backoff->hash, ref->hash) ||
           floe_now_ms() >= backoff->until_ms || floe_fail_with(error, backoff->failure);
}

/* An outage is slow to fail, and says nothing about the reference. */
void floe_backoffs_note(floe_backoffs *backoffs, const struct floe_nessie_ref *ref,
                        int64_t started_ms, const GError *failure)
{
    g_hash_table_remove(backoffs, ref->name);
    int code = failure ? failure->code : 0;
    if (code != ENOENT && code != ENOTSUP && code != EBADMSG && code != EPERM && code != EACCES)
        return;
    int64_t now_ms = floe_now_ms();
    struct backoff backoff = {g_strdup(ref->hash),
                              now_ms + MIN((now_ms - started_ms) * REST_FACTOR, MAX_REST_MS),
                              g_error_copy(failure)};
    g_hash_table_insert(backoffs, g_strdup(ref->name), g_memdup2(&backoff, sizeof backoff));
}
