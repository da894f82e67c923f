/* One object that the cache holds for a file: its original, or its rewrite for one root. */
#pragma once

#include "src/replica/replica.h"

struct floe_holding {
    uint64_t inode;
    struct floe_object_id object;
    const char *root; /* NULL for the original */
};

/* Checks a rewritten list or manifest against the tree: each live file that it names is
 * there, and each that is rewritten has the length that it records. Any other holding
 * passes. Fails with EBADMSG. */
bool floe_holding_audit(floe_replica *replica, const struct floe_holding *holding, GError **error);

/* Fetches or rewrites what each holding has lost to damage, and flushes. Originals must
 * come before rewrites. Blocks. `errors` has a NULL for each holding, and takes its failure. */
void floe_holdings_repair(floe_replica *replica, const struct floe_holding *holdings, size_t count,
                          GError **errors);
