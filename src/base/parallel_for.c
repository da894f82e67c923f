#include "src/base/parallel_for.h"

#include "src/base/semaphore.h"

struct loop {
    floe_pool *pool;
    size_t count;
    floe_iteration_fn *iteration;
    void *data;
    struct floe_semaphore lanes;
    pthread_mutex_t lock; /* guards the rest */
    size_t next;
    GError *error;
};

/* Takes `failure`, which is that of the lane's last iteration. */
static bool take_turn(struct loop *loop, GError *failure, size_t *index)
{
    FLOE_LOCK(&loop->lock);
    if (failure && !loop->error)
        loop->error = g_steal_pointer(&failure);
    g_clear_error(&failure);
    *index = loop->next++;
    return !loop->error && *index < loop->count;
}

struct lane {
    struct loop *loop;
    size_t index;
};

/* Each iteration queues anew, behind those of other loops. */
static void run_lane(void *owner, void *data)
{
    struct lane *lane = data;
    struct loop *loop = lane->loop;
    GError *failure = NULL;
    loop->iteration(loop->data, lane->index, &failure);
    if (take_turn(loop, failure, &lane->index))
        floe_pool_push(loop->pool, FLOE_PRIORITY_PREFETCH, run_lane, lane);
    else
        floe_semaphore_leave(&loop->lanes, 1);
}

bool floe_parallel_for(floe_pool *pool, unsigned width, size_t count, floe_iteration_fn *iteration,
                       void *data, GError **error)
{
    width = (unsigned)MIN(width, count);
    struct loop loop = {
        pool,         count, iteration, data, FLOE_SEMAPHORE_INIT, PTHREAD_MUTEX_INITIALIZER,
        .next = width};
    g_autofree struct lane *lanes = g_new(struct lane, width);
    floe_semaphore_enter(&loop.lanes, width, width);
    for (unsigned i = 0; i < width; i++) {
        lanes[i] = (struct lane){&loop, i};
        floe_pool_push(pool, FLOE_PRIORITY_PREFETCH, run_lane, &lanes[i]);
    }
    floe_pool_help(pool);
    floe_semaphore_drain(&loop.lanes);
    if (loop.error)
        g_propagate_error(error, loop.error);
    return !loop.error;
}
