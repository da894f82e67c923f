#include "src/push/nessie/backoff.h"

#include "src/base/thread.h"

#define REST_FACTOR 10
#define MAX_REST_MS ((int64_t)10 * 60 * 1000)

struct rest {
    char *hash;
    int64_t until_ms;
    GError *failure;
};

static void rest_free(void *data)
{
    struct rest *rest = data;
    g_free(rest->hash);
    g_error_free(rest->failure);
    g_free(rest);
}

floe_rests *floe_rests_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, rest_free);
}

bool floe_rests_check(floe_rests *rests, const struct floe_nessie_ref *ref, GError **error)
{
    const struct rest *rest = g_hash_table_lookup(rests, ref->name);
    return !rest || !g_str_equal(rest->hash, ref->hash) || floe_now_ms() >= rest->until_ms ||
           floe_fail_with(error, rest->failure);
}

/* An outage is slow to fail, and says nothing about the reference. */
void floe_rests_note(floe_rests *rests, const struct floe_nessie_ref *ref, int64_t started_ms,
                     const GError *failure)
{
    g_hash_table_remove(rests, ref->name);
    int code = failure ? failure->code : 0;
    if (code != ENOENT && code != ENOTSUP && code != EBADMSG && code != EPERM && code != EACCES)
        return;
    int64_t now_ms = floe_now_ms();
    struct rest rest = {g_strdup(ref->hash),
                        now_ms + MIN((now_ms - started_ms) * REST_FACTOR, MAX_REST_MS),
                        g_error_copy(failure)};
    g_hash_table_insert(rests, g_strdup(ref->name), g_memdup2(&rest, sizeof rest));
}
