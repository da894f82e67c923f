/* Decides when a copier may start its next transfer: within a window of what is under
 * way, within --bwlimit, and giving way to the mount's readers. Thread-safe. */
#pragma once

#include "src/replica/fetch/loader.h"

typedef struct floe_throttle floe_throttle;

/* `rate` is in bytes a second, or 0 for no limit. */
floe_throttle *floe_throttle_new(const floe_loader *loader, uint64_t rate);
void floe_throttle_free(floe_throttle *throttle);

/* Changes the limit, and forgives what was owed under the old one. */
void floe_throttle_set_rate(floe_throttle *throttle, uint64_t rate);

/* How much of a large file to ask for at once: a whole number of blocks. */
uint64_t floe_throttle_piece_bytes(const floe_throttle *throttle);

/* Admits a transfer of so many bytes, or returns false after `timeout_ms`. */
bool floe_throttle_enter(floe_throttle *throttle, uint64_t bytes, int64_t timeout_ms);

/* Ends it, and charges the limit with what it really fetched. */
void floe_throttle_leave(floe_throttle *throttle, uint64_t bytes, uint64_t fetched_bytes);
