/* Counts things under way, for a thread that waits until few enough are left. */
#pragma once

#include "src/base/thread.h"

#include <stdbool.h>

struct floe_semaphore {
    pthread_mutex_t lock; /* guards `count` */
    pthread_cond_t fell;
    unsigned count;
};

#define FLOE_SEMAPHORE_INIT                                                                        \
    ((struct floe_semaphore){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0})

/* Waits until `weight` more would not pass `limit`, and adds it. */
static inline void floe_semaphore_enter(struct floe_semaphore *semaphore, unsigned weight,
                                        unsigned limit)
{
    FLOE_LOCK(&semaphore->lock);
    while (semaphore->count + weight > limit)
        pthread_cond_wait(&semaphore->fell, &semaphore->lock);
    semaphore->count += weight;
}

/* The same, but false if that takes longer than `timeout_ms`. */
static inline bool floe_semaphore_try_enter(struct floe_semaphore *semaphore, unsigned weight,
                                            unsigned limit, int64_t timeout_ms)
{
    FLOE_LOCK(&semaphore->lock);
    int64_t deadline_ms = floe_now_ms() + timeout_ms;
    while (semaphore->count + weight > limit) {
        if (floe_now_ms() >= deadline_ms)
            return false;
        floe_cond_wait_until(&semaphore->fell, &semaphore->lock, deadline_ms);
    }
    semaphore->count += weight;
    return true;
}

static inline void floe_semaphore_leave(struct floe_semaphore *semaphore, unsigned weight)
{
    FLOE_LOCK(&semaphore->lock);
    semaphore->count -= weight;
    pthread_cond_broadcast(&semaphore->fell);
}

static inline void floe_semaphore_drain(struct floe_semaphore *semaphore)
{
    floe_semaphore_enter(semaphore, 0, 0);
}
