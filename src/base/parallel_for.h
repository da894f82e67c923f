/* A loop whose iterations run side by side on a pool's threads. */
#pragma once

#include "src/base/error.h"
#include "src/base/pool.h"

typedef bool floe_iteration_fn(void *data, size_t index, GError **error);

/* Runs `iteration` for each index below `count`, starting them in order and at most `width` at
 * once, and waits. The first failure is the result, and no iteration starts after it. Loops that
 * share a pool share its threads fairly. Not for a thread of the same pool. */
bool floe_parallel_for(floe_pool *pool, unsigned width, size_t count, floe_iteration_fn *iteration,
                       void *data, GError **error);
