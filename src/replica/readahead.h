/* Fetches ahead of one open file's reader. The kernel asks for about 128 KiB at a
 * time, which alone would make a scan one round trip per request. */
#pragma once

#include "src/plan/plan.h"

typedef struct floe_readahead floe_readahead;

/* Borrows `node`. */
floe_readahead *floe_readahead_new(floe_plan *plan, const floe_node *node, uint64_t size);
void floe_readahead_free(floe_readahead *readahead);

/* Is told of every read, hit or miss. Thread-safe; never waits. */
void floe_readahead_note(floe_readahead *readahead, struct floe_range range);
