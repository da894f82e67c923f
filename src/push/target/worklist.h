/* The files that one edition needs in a depot, and the work on each: scan it, copy it, or
 * rewrite it. copy_files.h decides the order. Every function here may run on many threads. */
#pragma once

#include "src/push/target/table.h"

struct floe_item {
    struct floe_reference file; /* owns its path */
    char *name;                 /* in the depot */
    bool is_due;                /* else it is there, and only read for what it tells */
    uint64_t source_tag;        /* of a file that is rewritten, once it has been read */
    GBytes *original;           /* kept from its scan, if there was room */
    struct floe_rewritten rewritten;
};

typedef struct floe_cargo {
    floe_depot *depot;
    const floe_edition *edition;
    pthread_mutex_t lock; /* guards the rest, except between loops over items */
    GHashTable *items;    /* by name */
    /* Those not yet dealt with, of struct floe_item: */
    GPtrArray *plain;
    GPtrArray *deletes;
    GPtrArray *manifests;
    GPtrArray *lists;
    size_t kept_bytes;

    _Atomic uint64_t files_owed, bytes_owed; /* its share of the courier's; needs no lock */
} floe_cargo;

floe_cargo *floe_cargo_new(floe_depot *depot, const floe_edition *edition);
void floe_cargo_free(floe_cargo *cargo);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_cargo, floe_cargo_free)

/* A floe_reference_fn: takes in a file, unless the depot has it with all that it reaches. */
bool floe_cargo_add(void *cargo, const struct floe_reference *file, GError **error);

/* Frees the plain and delete files, once they and the manifests that name them are sent. */
void floe_cargo_drop_leaves(floe_cargo *cargo);

/* Adds the files that a list or a manifest names. */
bool floe_item_scan(floe_cargo *cargo, struct floe_item *item, GError **error);

/* Whether it is a statistics file that the source has lost. The depot then leaves it out. */
bool floe_item_is_left_out(floe_cargo *cargo, const struct floe_item *item);

/* Puts a file in the depot, after all that it names. One that is there but in doubt is
 * compared first, and `is_due` then tells whether it was sent. */
bool floe_item_send(floe_cargo *cargo, struct floe_item *item, GError **error);
