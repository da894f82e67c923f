/* The log's line for each EIO that the mount gives. The kernel and engines repeat a
 * request that fails, so the very same line is written once in a while only. Thread-safe. */
#pragma once

#include "src/replica/replica.h"

typedef struct floe_failures floe_failures;

floe_failures *floe_failures_new(floe_replica *replica);
void floe_failures_free(floe_failures *failures);

/* Counts it, and logs "TABLE: CAUSE (EIO on OPERATION of PATH)". */
void floe_failures_note(floe_failures *failures, const char *operation, uint64_t inode,
                        const GError *cause);
