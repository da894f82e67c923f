#include "src/auth/provider.h"

#include "src/base/setting.h"
#include "src/base/thread.h"

/* Between two fetches. A failure is repeated for this long, so that a queue of
 * requests asks only once. */
#define REST_MS 500
/* Keys that come expired may work all the same: our clock may be wrong, and AWS
 * extends an instance's keys during an outage. */
#define GRACE_MS 60000
/* Waits go by a clock that stands still while the machine sleeps. */
#define LONGEST_WAIT_MS 60000
#define THREAD_PATIENCE_MS 5000

struct floe_lease {
    struct floe_key_source *source;
    atomic_bool stopping;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    bool has_thread;
    pthread_t thread;
    int64_t refused_ms; /* when the thread could first not be started */
    floe_keys *keys;
    GError *failure; /* of the latest fetch */
    bool is_wanted;  /* until the next fetch ends */
    int64_t rest_until_ms;
    unsigned generation; /* of the settings, as last seen */
    /* By the wall clock: */
    int64_t expiry_ms;
    int64_t renew_ms;
};

floe_lease *floe_lease_new(struct floe_key_source *source)
{
    floe_lease *lease = g_new0(floe_lease, 1);
    lease->source = source;
    pthread_mutex_init(&lease->lock, NULL);
    pthread_cond_init(&lease->changed, NULL);
    return lease;
}

/* Returns false when it is time to stop. */
static bool wait_until_due(floe_lease *lease)
{
    FLOE_LOCK(&lease->lock);
    while (!lease->stopping) {
        int64_t due_in_ms = lease->is_wanted ? 0 : lease->renew_ms - floe_wall_ms();
        int64_t wait_ms = MAX(due_in_ms, lease->rest_until_ms - floe_now_ms());
        if (wait_ms <= 0)
            return true;
        floe_cond_wait_until(&lease->changed, &lease->lock,
                             floe_now_ms() + MIN(wait_ms, LONGEST_WAIT_MS));
    }
    return false;
}

/* Takes whichever of the two there is. */
static void settle(floe_lease *lease, floe_keys *keys, GError *failure)
{
    FLOE_LOCK(&lease->lock);
    int64_t wall_ms = floe_wall_ms();
    if (keys) {
        g_clear_pointer(&lease->keys, floe_keys_unref);
        lease->keys = keys;
        lease->expiry_ms = keys->expiry_ms > wall_ms ? keys->expiry_ms : wall_ms + GRACE_MS;
    }
    g_clear_error(&lease->failure);
    lease->failure = failure;
    lease->is_wanted = false;
    lease->rest_until_ms = floe_now_ms() + REST_MS;
    int64_t life_ms = lease->expiry_ms - wall_ms;
    lease->renew_ms = life_ms > 0 ? wall_ms + life_ms / 2 : FLOE_NEVER;
}

static void *run(void *data)
{
    floe_lease *lease = data;
    while (wait_until_due(lease)) {
        GError *failure = NULL;
        floe_keys *keys = lease->source->fetch(lease->source, &lease->stopping, &failure);
        settle(lease, keys, failure);
    }
    return NULL;
}

/* With the lock held, as for the next. Callers ask again soon, by when pools may have made way. */
static void start_thread(floe_lease *lease)
{
    lease->has_thread = floe_thread_try(&lease->thread, "keys", run, lease);
    if (lease->has_thread)
        return;
    if (lease->refused_ms == 0)
        lease->refused_ms = floe_now_ms();
    if (floe_now_ms() < lease->refused_ms + THREAD_PATIENCE_MS)
        return;
    g_clear_error(&lease->failure);
    floe_fail(&lease->failure, EHOSTDOWN,
              "cannot start the thread that fetches keys; raise the limit on threads");
    lease->rest_until_ms = floe_now_ms() + REST_MS;
}

static void want(floe_lease *lease)
{
    if (lease->is_wanted)
        return;
    if (!lease->has_thread)
        start_thread(lease);
    lease->is_wanted = lease->has_thread;
    pthread_cond_signal(&lease->changed);
}

floe_keys *floe_lease_take(floe_lease *lease, const floe_keys *rejected, GError **error)
{
    FLOE_LOCK(&lease->lock);
    /* A fetch that is under way may have read the settings before they changed. */
    if (lease->generation != floe_settings_generation() && !lease->is_wanted) {
        lease->generation = floe_settings_generation();
        want(lease);
    }
    if (lease->keys && lease->keys != rejected && floe_wall_ms() < lease->expiry_ms)
        return floe_keys_ref(lease->keys);
    if (lease->failure && floe_now_ms() < lease->rest_until_ms)
        floe_fail(error, lease->failure->code == EHOSTDOWN ? EHOSTDOWN : EACCES, "%s",
                  lease->failure->message);
    else
        want(lease);
    return NULL;
}

void floe_lease_reject(floe_lease *lease, const floe_keys *keys)
{
    FLOE_LOCK(&lease->lock);
    if (keys == lease->keys)
        want(lease);
}

void floe_lease_free(floe_lease *lease)
{
    {
        FLOE_LOCK(&lease->lock);
        lease->stopping = true;
        pthread_cond_signal(&lease->changed);
    }
    if (lease->has_thread)
        pthread_join(lease->thread, NULL);
    lease->source->free(lease->source);
    g_clear_pointer(&lease->keys, floe_keys_unref);
    g_clear_error(&lease->failure);
    pthread_cond_destroy(&lease->changed);
    pthread_mutex_destroy(&lease->lock);
    g_free(lease);
}
