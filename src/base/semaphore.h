/* Counts things under way, for a thread that waits until few enough are left. */
#pragma once

#include "src/base/thread.h"

#include <stdbool.h>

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

/* The same, but false if there is no room within `patience_ms`. */
static inline bool floe_latch_try_enter(struct floe_latch *latch, unsigned weight, unsigned limit,
                                        int64_t patience_ms)
{
    FLOE_LOCK(&latch->lock);
    int64_t deadline_ms = floe_now_ms() + patience_ms;
    while (latch->count + weight > limit) {
        if (floe_now_ms() >= deadline_ms)
            return false;
        floe_cond_wait_until(&latch->fell, &latch->lock, deadline_ms);
    }
    latch->count += weight;
    return true;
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
