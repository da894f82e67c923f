/* Finds what no retained version reaches, and takes it out of the index.
 *
 * A sweep runs inside one write transaction, so no version can come or go under it,
 * and dropping the transaction makes it a dry run. It removes no file: the objects
 * that it frees are noted as garbage, for floe_garbage_empty. */
#pragma once

#include "src/replica/index/reachability.h"

struct floe_sweep {
    /* What it is told: */
    int64_t cutoff_ms;             /* what was superseded or dropped before this has expired */
    const floe_inode_set *failing; /* tables of which nothing that was shown expires */
    char *const *roots;            /* every root that rewrites may exist for */
    GHashTable *open;              /* ids of the objects in use, which are kept */
    const floe_inode_set *lost;    /* unread files that the primary no longer has */
    /* What it fills in: */
    GArray *unread;     /* inodes that might reach what it would otherwise remove */
    GPtrArray *removed; /* floe_node, whose names have left the tree */
    uint64_t versions;
    uint64_t files; /* objects with local bytes */
    uint64_t bytes;
};

void floe_sweep(floe_txn *txn, struct floe_sweep *sweep);

/* Notes a file's original and rewrites as garbage, if no other node turns out to need them. */
void floe_garbage_add(floe_txn *txn, const floe_node *node, char *const *roots);

/* Removes the objects that the last committed sweep left as garbage, but for open ones. */
bool floe_garbage_empty(floe_cache *cache, GError **error);
