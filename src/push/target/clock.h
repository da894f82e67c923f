/* How much time has truly passed in a target. Its files are dated by the store, and no pusher's
 * clock counts for more than the store's own. A disk goes by this machine's clock, so the time that
 * a pusher sees that clock skip is noted in the journal at the top of the target, and never counts.
 * Thread-safe. */
#pragma once

#include "src/push/target/target.h"

typedef struct floe_clock floe_clock;

floe_clock *floe_clock_new(void);
void floe_clock_free(floe_clock *clock);

/* Looks for a jump of the wall clock; a follower does so several times a second. Returns whether
 * there is one that the target has not been told of. */
bool floe_clock_watch(floe_clock *clock);

/* Tells the target of them, once it is known to be floefs's. Blocks. */
bool floe_clock_save(floe_target *target, GError **error);

/* The latest date that lies `age_ms` in the past, by this machine's clock less its jumps. Blocks.
 */
bool floe_clock_look_back(floe_target *target, int64_t age_ms, int64_t *date_ms, GError **error);

/* The store's own time, as it dates a file that is written into `folder`; 0 if it dates none. */
bool floe_clock_ask_store(floe_target *target, const char *folder, int64_t *now_ms, GError **error);
