/* The files that one version needs in a target table, and the work on each: scan it, copy it, or
 * rewrite it. copy_files.h decides the order. Every function here may run on many threads. */
#pragma once

#include "src/push/target/table.h"

struct floe_item {
    struct floe_reference file; /* owns its path */
    char *name;                 /* in the target table */
    bool is_due;                /* else it is there, and only read for what it tells */
    uint64_t source_tag;        /* of a file that is rewritten, once it has been read */
    GBytes *original;           /* kept from its scan, if there was space */
    struct floe_rewritten rewritten;
};

typedef struct floe_worklist {
    floe_target_table *table;
    const floe_source_version *version;
    pthread_mutex_t lock; /* guards the rest, except between loops over items */
    GHashTable *items;    /* by name */
    /* Those not yet dealt with, of struct floe_item: */
    GPtrArray *plain;
    GPtrArray *deletes;
    GPtrArray *manifests;
    GPtrArray *lists;
    size_t kept_bytes;

    _Atomic uint64_t files_owed, bytes_owed; /* its share of the target's; needs no lock */
} floe_worklist;

floe_worklist *floe_worklist_new(floe_target_table *table, const floe_source_version *version);
void floe_worklist_free(floe_worklist *worklist);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_worklist, floe_worklist_free)

/* A floe_reference_fn: takes in a file, unless the target table has it with all that it reaches. */
bool floe_worklist_add(void *worklist, const struct floe_reference *file, GError **error);

/* Frees the plain and delete files, once they and the manifests that name them are sent. */
void floe_worklist_drop_leaves(floe_worklist *worklist);

/* Adds the files that a list or a manifest names. */
bool floe_item_scan(floe_worklist *worklist, struct floe_item *item, GError **error);

/* Whether it is a statistics file that the source has lost. The target table then leaves it out. */
bool floe_item_is_left_out(floe_worklist *worklist, const struct floe_item *item);

/* Puts a file in the target table, after all that it names. One that is there but in doubt is
 * compared first, and `is_due` then tells whether it was sent. */
bool floe_item_send(floe_worklist *worklist, struct floe_item *item, GError **error);
