/* Counts things under way, for a thread that waits until few enough are left. */
#pragma once

#include "base/thread.h"

struct floe_latch {
    pthread_mutex_t lock; /* guards `count` */
    pthread_cond_t fell;
    unsigned count;
};

#define FLOE_LATCH_INIT                                                                            \
    ((struct floe_latch){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0})

/* Waits until `weight` more would not pass `limit`, and adds it. */
static inline void floe_latch_enter(struct floe_latch *latch, unsigned weight, unsigned limit)
{
    FLOE_LOCK(&latch->lock);
    while (latch->count + weight > limit)
        pthread_cond_wait(&latch->fell, &latch->lock);
    latch->count += weight;
}

static inline void floe_latch_leave(struct floe_latch *latch, unsigned weight)
{
    FLOE_LOCK(&latch->lock);
    latch->count -= weight;
    pthread_cond_broadcast(&latch->fell);
}

static inline void floe_latch_drain(struct floe_latch *latch)
{
    floe_latch_enter(latch, 0, 0);
}
