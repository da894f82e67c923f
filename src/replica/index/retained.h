/* What a table's retained versions come to: which of them is whole, and what they take up. */
#pragma once

#include "src/replica/index/version.h"

/* The last published version, up to the inode `last`, whose current snapshot is local now; else 0.
 * With an `at`, only versions that stand at that point count. A mark of being complete is not
 * trusted, since damage may have been found since. */
uint64_t floe_retained_last_complete(floe_txn *txn, const floe_table *table, uint64_t last,
                                     const char *at);

/* The size of a version's current snapshot, from its summary or else from its manifests. False if
 * that is only a lower bound, because some of them are unread. */
bool floe_version_data_bytes(floe_txn *txn, const floe_version *version, uint64_t *bytes);

/* The local bytes that only superseded versions and dropped tables reach. */
uint64_t floe_retained_bytes(floe_txn *txn);
