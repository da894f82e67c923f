/* One object that the cache holds for a file: its original, or its rewrite for one root. */
#pragma once

#include "src/replica/replica.h"

struct floe_cached_object {
    uint64_t inode;
    struct floe_object_id object;
    const char *root; /* NULL for the original */
};

/* Checks a rewritten list or manifest against the tree: each live file that it names is
 * there, and each that is rewritten has the length that it records. Any other object
 * passes. Fails with EBADMSG. */
bool floe_cached_object_audit(floe_replica *replica, const struct floe_cached_object *cached,
                              GError **error);

/* Fetches or rewrites what each object has lost to damage, and flushes. Originals must
 * come before rewrites. Blocks. `errors` has a NULL for each object, and takes its failure. */
void floe_cached_objects_repair(floe_replica *replica, const struct floe_cached_object *objects,
                                size_t count, GError **errors);
