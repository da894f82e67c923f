/* Decides when a copier may start its next transfer: within a window of what is under
 * way, within --bwlimit, and giving way to the mount's readers. Thread-safe. */
#pragma once

#include "src/replica/fetch/loader.h"

typedef struct floe_pacer floe_pacer;

/* `rate` is in bytes a second, or 0 for no limit. */
floe_pacer *floe_pacer_new(const floe_plan *plan, uint64_t rate);
void floe_pacer_free(floe_pacer *pacer);

/* Changes the limit, and forgives what was owed under the old one. */
void floe_pacer_set_rate(floe_pacer *pacer, uint64_t rate);

/* How much of a large file to ask for at once: a whole number of blocks. */
uint64_t floe_pacer_piece_bytes(const floe_pacer *pacer);

/* Admits a transfer of so many bytes, or returns false after `patience_ms`. */
bool floe_pacer_enter(floe_pacer *pacer, uint64_t bytes, int64_t patience_ms);

/* Ends it, and settles with the limit for what it really fetched. */
void floe_pacer_leave(floe_pacer *pacer, uint64_t bytes, uint64_t fetched_bytes);
