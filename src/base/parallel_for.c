#include "src/base/parallel_for.h"

#include "src/base/semaphore.h"

struct crew {
    floe_pool *pool;
    size_t count;
    floe_turn_fn *turn;
    void *data;
    struct floe_latch lanes;
    pthread_mutex_t lock; /* guards the rest */
    size_t next;
    GError *error;
};

/* Takes `failure`, which is that of the lane's last turn. */
static bool take_turn(struct crew *crew, GError *failure, size_t *index)
{
    FLOE_LOCK(&crew->lock);
    if (failure && !crew->error)
        crew->error = g_steal_pointer(&failure);
    g_clear_error(&failure);
    *index = crew->next++;
    return !crew->error && *index < crew->count;
}

struct lane {
    struct crew *crew;
    size_t index;
};

/* Each turn queues anew, behind those of other loops. */
static void run_lane(void *owner, void *data)
{
    struct lane *lane = data;
    struct crew *crew = lane->crew;
    GError *failure = NULL;
    crew->turn(crew->data, lane->index, &failure);
    if (take_turn(crew, failure, &lane->index))
        floe_pool_push(crew->pool, FLOE_PRIORITY_PREFETCH, run_lane, lane);
    else
        floe_latch_leave(&crew->lanes, 1);
}

bool floe_crew_run(floe_pool *pool, unsigned width, size_t count, floe_turn_fn *turn, void *data,
                   GError **error)
{
    width = (unsigned)MIN(width, count);
    struct crew crew = {pool,         count, turn, data, FLOE_LATCH_INIT, PTHREAD_MUTEX_INITIALIZER,
                        .next = width};
    g_autofree struct lane *lanes = g_new(struct lane, width);
    floe_latch_enter(&crew.lanes, width, width);
    for (unsigned i = 0; i < width; i++) {
        lanes[i] = (struct lane){&crew, i};
        floe_pool_push(pool, FLOE_PRIORITY_PREFETCH, run_lane, &lanes[i]);
    }
    floe_pool_help(pool);
    floe_latch_drain(&crew.lanes);
    if (crew.error)
        g_propagate_error(error, crew.error);
    return !crew.error;
}
