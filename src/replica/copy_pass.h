/* One attempt to make a version wholly local. It goes on past files that fail. */
#pragma once

#include "base/latch.h"
#include "src/replica/replica.h"

/* What the passes of one copier share. */
struct floe_copy_terms {
    floe_replica *replica;
    enum floe_priority priority;
    enum floe_history history;
    struct floe_latch window; /* their transfers */
    atomic_bool cancelled;
};

/* Blocks. Succeeds only if the copy is complete and durable; the error names the
 * first few files that are not. */
bool floe_copy_pass(struct floe_copy_terms *terms, uint64_t table, uint64_t version,
                    GError **error);
