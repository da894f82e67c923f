/* Worker threads that run jobs in priority order. Unlike GThreadPool's, their
 * locks are visible to ThreadSanitizer and they take no signals. */
#pragma once

#include <glib.h>

/* Most urgent first. */
enum floe_priority {
    FLOE_PRIORITY_READ, /* someone is blocked on it */
    FLOE_PRIORITY_READAHEAD,
    FLOE_PRIORITY_PREFETCH,
    FLOE_PRIORITY_BACKGROUND,
};
#define FLOE_PRIORITIES (FLOE_PRIORITY_BACKGROUND + 1)

typedef struct floe_pool floe_pool;
typedef void floe_job_fn(void *owner, void *data);

/* Every job is given `owner`. */
floe_pool *floe_pool_new(const char *name, unsigned threads, void *owner);

/* Runs what is queued, and whatever that queues, then joins the threads. */
void floe_pool_free(floe_pool *pool);

/* `data` names the job, and is queued at most once at a time. */
void floe_pool_push(floe_pool *pool, enum floe_priority priority, floe_job_fn *run, void *data);

/* Moves a job up, if it is still queued. */
void floe_pool_raise(floe_pool *pool, void *data, enum floe_priority priority);
