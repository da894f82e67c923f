/* Iceberg forbids reusing a path for other bytes, but imports and tables made anew do it. So when a
 * scan finds a file added whose bytes the cache holds from another snapshot or table, the store is
 * asked whether it still has those. A file that is carried on, by a later manifest or under another
 * name or branch of its table, keeps its snapshot id and UUID, and costs no request. */
#pragma once

#include "src/replica/fetch/loader.h"

/* For one run of a scan's step. */
typedef struct floe_reuse floe_reuse;

/* Borrows all. `inode` is the file that is scanned. */
floe_reuse *floe_reuse_new(floe_loader *loader, floe_task *task, uint64_t inode,
                           const floe_table *table);
void floe_reuse_free(floe_reuse *reuse);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_reuse, floe_reuse_free)

/* `file` is a node that is to be indexed under `name`. If the store has other bytes than are held,
 * it is given an object of its own, and if the table has that name already, a `*new_name` too (see
 * replaced.h). */
bool floe_reuse_check(floe_reuse *reuse, floe_txn *txn, const char *name, bool is_added,
                      floe_node *file, char **new_name, GError **error);

/* Whether the task now awaits the store's answers. Then nothing more may be indexed in this run. */
bool floe_reuse_waits(const floe_reuse *reuse);

/* Drops the answers that a scan has had, once it is over. */
void floe_reuse_forget(floe_loader *loader, uint64_t inode);
