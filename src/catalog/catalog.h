/* "Which tables, at which metadata file?" */
#pragma once

#include "src/catalog/filter.h"
#include "src/iceberg/overrides.h"
#include "src/iceberg/point.h"
#include "src/store/store.h"

struct floe_catalog_entry {
    char *path; /* its folder in the replica; "" when the source is one table */
    /* Optional. The entries of a group come from one commit, which the catalog
     * vouches for. They change together, and need not be newer than those before. */
    char *group;
    /* Either these: */
    char *metadata_uri;
    char *stamp; /* optional; changes if that file does */
    struct floe_overrides overrides;
    /* Or why the table's version cannot be told: */
    GError *error;
};

struct floe_catalog_entry floe_catalog_entry_copy(const struct floe_catalog_entry *entry);
void floe_catalog_entry_clear(struct floe_catalog_entry *entry);

/* Whether two entries of one table name the same version. */
bool floe_catalog_entry_equal(const struct floe_catalog_entry *a,
                              const struct floe_catalog_entry *b);

/* A table that a listing without a gap lacks has been dropped. */
typedef struct floe_listing {
    GPtrArray *entries;
    GPtrArray *groups;      /* char *: each group that exists and was listed, even with no table */
    GPtrArray *passed_over; /* char *: paths that the catalog saw, and left out for the filter */
    GError *gap;            /* why tables may be missing */
} floe_listing;

floe_listing *floe_listing_new(void);
void floe_listing_free(floe_listing *listing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_listing, floe_listing_free)

/* Adds an entry that has only its path. */
struct floe_catalog_entry *floe_listing_add(floe_listing *listing, const char *path);

/* Notes a table, or a whole namespace that is excluded, which the filter does not want. */
void floe_listing_pass_over(floe_listing *listing, const char *path);

/* As floe_filter_unmatched, over the entries and what was passed over. A listing with a gap
 * cannot tell, and gives NULL. */
char *floe_listing_unmatched(const floe_listing *listing, const struct floe_filter *filter);

/* The path of `name` in `folder`, which is a path or "". Any name gets one segment. */
char *floe_catalog_path(const char *folder, const char *name);

/* All of it outlives the catalog. */
struct floe_catalog_config {
    const char *source;  /* normalised, and so fit to show */
    const char *address; /* as typed, with any password */
    GHashTable *settings;
    char *const *refs; /* --ref; NULL-terminated */
    struct floe_point at;
    struct floe_filter filter; /* a catalog may leave out what it does not want */
    bool guesses_version;      /* --guess-version */
    floe_stores *stores;
    int64_t timeout_ms;
};

/* For one thread at a time. Methods block, but each wait ends within the timeout,
 * and at once when the stores are cancelled. */
struct floe_catalog {
    /* Bad settings are reported here too. */
    floe_listing *(*list)(struct floe_catalog *catalog, GError **error);
    void (*free)(struct floe_catalog *catalog);
    /* Optional; called about once a second, to renew credentials that are about to expire. */
    void (*refresh)(struct floe_catalog *catalog);
    /* Optional; told before the first listing of each table that the replica holds,
     * so that a bad first answer is not taken for their drop. */
    void (*remember)(struct floe_catalog *catalog, const char *path);
    /* It lists the tables as of --at. Else each table's own history is searched. */
    bool handles_at;
};

/* Makes no request. */
struct floe_catalog *floe_catalog_new(const struct floe_catalog_config *config);

/* Adds the name of each setting that some catalog reads. One that ends in '.' is a prefix. */
void floe_catalog_list_settings(GPtrArray *names);
