/* "Which tables, at which metadata file?" */
#pragma once

#include "src/store/store.h"

struct floe_catalog_entry {
    char *path; /* its folder in the replica; "" when the source is one table */
    /* Either these: */
    char *metadata_uri; /* canonical */
    char *stamp;        /* changes if that file does */
    int64_t sequence;   /* its place in commit order, or -1 */
    /* Or why the table's version cannot be told: */
    GError *error;
};

typedef struct floe_listing {
    GPtrArray *entries;
    GError *gap; /* why tables may be missing; NULL if the listing is complete */
} floe_listing;

floe_listing *floe_listing_new(void);
void floe_listing_free(floe_listing *listing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_listing, floe_listing_free)

/* Adds an entry that has only its path. */
struct floe_catalog_entry *floe_listing_add(floe_listing *listing, const char *path);

struct floe_catalog {
    /* Blocks. For one thread at a time. */
    floe_listing *(*list)(struct floe_catalog *catalog, GError **error);
    void (*free)(struct floe_catalog *catalog);
};

/* One spelling of a SOURCE as typed: canonical, absolute, with no trailing slash. */
char *floe_source_normalise(const char *source);

/* The folder outside which a source's tables may not name local files. */
char *floe_source_scope(const char *source);

/* What the source's one table is called, if that is what it holds. */
char *floe_source_table_name(const char *source);

/* Makes no request. Borrows `stores`. */
struct floe_catalog *floe_catalog_new(const char *source, floe_stores *stores);
