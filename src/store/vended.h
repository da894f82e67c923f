/* The settings and temporary credentials that a catalog vends for its tables, by prefix. Those
 * for S3 are read here; Azure and GCS get theirs as offered. They live in memory alone.
 * Thread-safe; nothing here blocks. */
#pragma once

#include "src/store/s3/config.h"

#include <stdatomic.h>

typedef struct floe_grants floe_grants;

/* How to reach the objects under one prefix. Immutable and counted. */
typedef struct floe_grant {
    atomic_uint references;
    struct floe_s3_config config;
    GError *error; /* why `config` cannot be used */
    bool has_vended_keys;
    char *owner;
    GHashTable *settings;
    GHashTable *vended; /* as the catalog gave it; NULL for the user's own settings */
    GHashTable *offer;  /* the same, for another store than S3; else NULL */
} floe_grant;

floe_grant *floe_grant_ref(floe_grant *grant);
void floe_grant_unref(floe_grant *grant);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_grant, floe_grant_unref)

/* Borrows `settings`, the user's own, and reads AWS's profile files. Outlives its grants. */
floe_grants *floe_grants_new(GHashTable *settings);
void floe_grants_free(floe_grants *grants);

/* For the catalog. An owner is a table. */

/* While grants are expected, requests that have none wait. */
void floe_grants_expect(floe_grants *grants, bool are_expected);

/* Replaces the owner's grants. `offers` maps prefixes of canonical URIs to tables of settings. */
void floe_grants_put(floe_grants *grants, const char *owner, GHashTable *offers);

/* Whether requests are waiting for the owner's keys to be renewed. */
bool floe_grants_are_rejected(floe_grants *grants, const char *owner);

/* Lets those requests go on with the keys that there are. */
void floe_grants_release(floe_grants *grants, const char *owner);

/* The owner's grants serve on, but will never be renewed. */
void floe_grants_retire(floe_grants *grants, const char *owner);

/* For the store. */

/* The grant with the longest prefix, else the user's own settings. NULL means that
 * it is worth waiting: for a first grant, or for one to replace `rejected`, which
 * may be NULL. A request that `is_late` makes do with any keys. */
floe_grant *floe_grants_find(floe_grants *grants, const char *uri, const floe_grant *rejected,
                             bool is_late);

/* Asks for new keys, unless `uri` already has others. False if none can come. */
bool floe_grants_reject(floe_grants *grants, const char *uri, const floe_grant *grant);

/* Why the user's own settings cannot be used; NULL if they can. */
const GError *floe_grants_error(const floe_grants *grants);
