/* Tables and their versions, in the index.
 *
 * A version is a node for one metadata file of the primary. It is staged when the
 * catalog names it, loaded when it has been scanned, and published when it gets
 * its name, vN.metadata.json. */
#pragma once

#include "src/iceberg/locator.h"
#include "src/plan/node.h"

typedef struct floe_table {
    uint64_t inode; /* of its folder */
    char *path;     /* of its folder, from the root */
    struct floe_placement placement;
    uint64_t last_number; /* the N last given out; it never goes down */
    /* Versions, by inode, or 0: */
    uint64_t newest;    /* what the catalog last named */
    uint64_t published; /* what the hint names */
    uint64_t complete;  /* the latest whose current snapshot is known to be local */
} floe_table;

/* Fails with ENOENT. */
floe_table *floe_table_get(floe_txn *txn, uint64_t inode, GError **error);
floe_table *floe_table_load(floe_index *index, uint64_t inode, GError **error);
void floe_table_put(floe_txn *txn, const floe_table *table);
void floe_table_free(floe_table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_table, floe_table_free)

/* The table at `path`, made with its folders if it is new. Fails with EEXIST or
 * ENOTDIR if it would lie inside or around another. */
floe_table *floe_table_make(floe_txn *txn, const char *path, GError **error);

/* The tables at, below or around `path`, sorted by theirs. */
GPtrArray *floe_table_list(floe_txn *txn, const char *path);

typedef struct floe_version {
    uint64_t inode;
    /* From the catalog: */
    char *uri;
    char *stamp;      /* changes if the file at `uri` does */
    int64_t sequence; /* its place in commit order, or -1 */
    /* Once loaded: */
    char *uuid;
    int64_t snapshot_id;
    int64_t updated_ms;
    uint64_t total_files;
    uint64_t total_bytes;
    /* Once published: */
    uint64_t number;
} floe_version;

/* Fails with ENOENT. */
floe_version *floe_version_get(floe_txn *txn, uint64_t inode, GError **error);
void floe_version_put(floe_txn *txn, const floe_version *version);
void floe_version_free(floe_version *version);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_version, floe_version_free)

/* Stores a new version, sets its inode, and makes it the table's newest. */
void floe_version_stage(floe_txn *txn, floe_table *table, floe_version *version);

/* Shows a loaded version as the table's next N, and moves the hint to it. */
bool floe_version_publish(floe_txn *txn, floe_table *table, uint64_t inode, GError **error);
