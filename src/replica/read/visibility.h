/* Which of the index's nodes the mount shows. */
#pragma once

#include "src/replica/replica.h"

enum floe_visibility {
    FLOE_HIDDEN,
    FLOE_UNLISTED, /* there for whoever knows its name */
    FLOE_LISTED,
};

enum floe_visibility floe_visibility_of(const floe_replica *replica, floe_txn *txn,
                                        const floe_node *node);

/* Whether a table is in the tree ahead of its first version, which is on its way. */
bool floe_table_is_loading(const floe_replica *replica, const floe_table *table);
