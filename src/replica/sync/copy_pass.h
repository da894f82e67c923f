/* One attempt to make a version wholly local. It goes on past files that fail. */
#pragma once

#include "src/replica/replica.h"
#include "src/replica/sync/throttle.h"

/* What the passes of one copier share. */
struct floe_copy_terms {
    floe_replica *replica;
    enum floe_priority priority;
    floe_throttle *throttle;
    atomic_bool cancelled;
};

struct floe_copy_order {
    uint64_t table;
    uint64_t version;
    enum floe_history history;
    const floe_inode_set *left_out; /* for a part, as in struct floe_goal; its history is current */
    /* Set from outside, to end the pass with EINTR: */
    atomic_bool yields;
    atomic_bool yields_history; /* once the current snapshot is done */
};

/* Blocks. Succeeds only if the copy is complete and durable; the error names the
 * first few files that are not. */
bool floe_copy_pass(struct floe_copy_terms *terms, const struct floe_copy_order *order,
                    GError **error);
