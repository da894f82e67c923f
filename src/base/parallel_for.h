/* A loop whose turns run side by side on a pool's threads. */
#pragma once

#include "src/base/error.h"
#include "src/base/pool.h"

typedef bool floe_turn_fn(void *data, size_t index, GError **error);

/* Runs `turn` for each index below `count`, starting them in order and at most `width` at
 * once, and waits. The first failure is the result, and no turn starts after it. Loops that
 * share a pool share its threads fairly. Not for a thread of the same pool. */
bool floe_crew_run(floe_pool *pool, unsigned width, size_t count, floe_turn_fn *turn, void *data,
                   GError **error);
