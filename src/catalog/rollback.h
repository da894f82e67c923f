/* An answer that goes back, to a replaced table or an older Nessie head, may come from a stale
 * cache or a lagging server. It is believed only once several requests in a row, over some time,
 * have agreed. */
#pragma once

#include "src/base/thread.h"

#include <stdbool.h>

#define FLOE_ROLLBACK_ANSWERS 3
#define FLOE_ROLLBACK_MS 2000
/* Between the requests that confirm one. */
#define FLOE_ROLLBACK_PAUSE_MS (FLOE_ROLLBACK_MS / (FLOE_ROLLBACK_ANSWERS - 1))

/* Starts zeroed, and is zeroed again by any answer that disagrees. */
struct floe_rollback {
    unsigned answers;
    int64_t first_ms;
};

/* Counts one more answer that agrees, and returns whether the rollback is now believed. */
static inline bool floe_rollback_confirm(struct floe_rollback *rollback)
{
    if (rollback->answers++ == 0)
        rollback->first_ms = floe_now_ms();
    return rollback->answers >= FLOE_ROLLBACK_ANSWERS &&
           floe_now_ms() - rollback->first_ms >= FLOE_ROLLBACK_MS;
}
