#include "src/plan/committer.h"

#include "base/latch.h"

/* This also bounds a transaction, whose changed pages are all in memory. */
#define MAX_HELD_BYTES ((unsigned)4 << 20)

struct member {
    struct floe_change change;
    floe_task *promise;
};

struct floe_committer {
    floe_index *index;
    floe_scheduler *scheduler;
    pthread_t thread;
    struct floe_latch held; /* bytes, until they are committed */
    pthread_mutex_t lock;   /* guards the rest */
    pthread_cond_t changed;
    GArray *waiting; /* struct member */
    bool stopping;
};

static unsigned weight_of(const struct floe_change *change)
{
    return (unsigned)MIN(change->held_bytes, MAX_HELD_BYTES + 1);
}

static bool commit(floe_index *index, const struct member *group, size_t count, GError **error)
{
    g_autoptr(floe_txn) txn = floe_index_write(index);
    for (size_t i = 0; i < count; i++) {
        if (!group[i].change.apply(group[i].change.data, txn, error))
            return false;
    }
    return floe_txn_commit(txn, error);
}

static void release(floe_committer *committer, const struct member *member, const GError *error)
{
    if (member->change.free)
        member->change.free(member->change.data);
    floe_latch_leave(&committer->held, weight_of(&member->change));
    floe_promise_end(member->promise, error);
}

/* A group that fails is tried again one by one, so that a change fails only itself. */
static void commit_group(floe_committer *committer, const struct member *group, size_t count)
{
    g_autoptr(GError) error = NULL;
    bool is_decided = commit(committer->index, group, count, &error) || count == 1;
    for (size_t i = 0; i < count; i++) {
        if (!is_decided) {
            g_clear_error(&error);
            commit(committer->index, &group[i], 1, &error);
        }
        release(committer, &group[i], error);
    }
}

/* NULL once there is nothing left to do and the committer is stopping. */
static GArray *take_group(floe_committer *committer)
{
    FLOE_LOCK(&committer->lock);
    while (committer->waiting->len == 0 && !committer->stopping)
        pthread_cond_wait(&committer->changed, &committer->lock);
    if (committer->waiting->len == 0)
        return NULL;
    GArray *group = committer->waiting;
    committer->waiting = g_array_new(FALSE, FALSE, sizeof(struct member));
    return group;
}

static void *run(void *committer)
{
    for (GArray *group; (group = take_group(committer)); g_array_unref(group))
        commit_group(committer, &g_array_index(group, struct member, 0), group->len);
    return NULL;
}

floe_committer *floe_committer_new(floe_index *index, floe_scheduler *scheduler)
{
    floe_committer *committer = g_new(floe_committer, 1);
    *committer = (floe_committer){.index = index,
                                  .scheduler = scheduler,
                                  .held = FLOE_LATCH_INIT,
                                  .waiting = g_array_new(FALSE, FALSE, sizeof(struct member))};
    pthread_mutex_init(&committer->lock, NULL);
    pthread_cond_init(&committer->changed, NULL);
    committer->thread = floe_thread_start("committer", run, committer);
    return committer;
}

void floe_committer_free(floe_committer *committer)
{
    {
        FLOE_LOCK(&committer->lock);
        committer->stopping = true;
        pthread_cond_signal(&committer->changed);
    }
    pthread_join(committer->thread, NULL);
    g_array_unref(committer->waiting);
    pthread_cond_destroy(&committer->changed);
    pthread_mutex_destroy(&committer->lock);
    g_free(committer);
}

floe_task *floe_committer_add(floe_committer *committer, struct floe_change change)
{
    struct member member = {change,
                            floe_promise_new(committer->scheduler, FLOE_PRIORITY_READ, NULL, NULL)};
    floe_latch_enter(&committer->held, weight_of(&change), G_MAXUINT);
    {
        FLOE_LOCK(&committer->lock);
        g_array_append_val(committer->waiting, member);
        pthread_cond_signal(&committer->changed);
    }
    floe_latch_enter(&committer->held, 0, MAX_HELD_BYTES);
    return member.promise;
}
