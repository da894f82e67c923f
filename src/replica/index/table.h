/* Tables, in the index. A table's record outlives its drop, so that its folder
 * never gives out a version number twice. */
#pragma once

#include "src/iceberg/locator.h"
#include "src/replica/index/node.h"

#define FLOE_DATA_FOLDER "data"

/* In place of a version: the catalog no longer has the table. */
#define FLOE_TABLE_DROP UINT64_MAX

/* Caches store these numbers. */
enum floe_table_state {
    FLOE_TABLE_WAITING = 0, /* out of the tree until it has a version to show */
    FLOE_TABLE_SHOWN = 1,
    FLOE_TABLE_DROPPED = 2, /* out of its folder's listing, but still there by name */
    FLOE_TABLE_GONE = 3,
};

typedef struct floe_table {
    uint64_t inode;     /* of its folder */
    char *path;         /* of its folder, from the root */
    char *group;        /* see struct floe_catalog_entry; "" for none */
    char *uuid;         /* of the version last loaded, or "" */
    char *former_uuids; /* those that its files may still belong to, each followed by a space */
    struct floe_placement placement;
    enum floe_table_state state;
    int64_t dropped_ms;   /* it keeps this while it waits to come back */
    uint64_t last_number; /* the N last given out; it never goes down */
    /* Versions, by inode, or 0. Later ones have higher inodes. */
    uint64_t newest;    /* what the catalog last named; may be FLOE_TABLE_DROP */
    uint64_t candidate; /* what is to be published, or has been; may be too */
    uint64_t published; /* what the hint names */
    uint64_t complete;  /* the last published whose current snapshot is known to be local */
    uint64_t reborn;    /* the first since it was last made anew */
    bool may_hold_garbage;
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

/* A new array of every table's inode, for which no record is decoded. */
GArray *floe_table_inodes(floe_txn *txn);

/* The tables at, below or around `path`, sorted by theirs. */
GPtrArray *floe_table_list(floe_txn *txn, const char *path);
