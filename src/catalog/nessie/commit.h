/* The tables of one Nessie commit. A commit never changes, so it is read once and kept. */
#pragma once

#include "src/catalog/nessie/heads.h"

typedef struct floe_nessie_commit floe_nessie_commit;

/* Queues the reading of the commit at `head` or, if --at is a time, of the last one
 * before it. Nothing else may be done with it until floe_api_run has returned. */
floe_nessie_commit *floe_nessie_commit_read(floe_api *api, const struct floe_catalog_config *config,
                                            const struct floe_nessie_head *head);
void floe_nessie_commit_free(floe_nessie_commit *commit);

/* Why it could not be read in full, or NULL. */
const GError *floe_nessie_commit_error(const floe_nessie_commit *commit);

bool floe_nessie_commit_is(const floe_nessie_commit *commit, const char *hash);

/* Whether Nessie would not tell of a table that it lists, or whose path is `known`. That may change
 * with no new commit. */
bool floe_nessie_commit_withholds(const floe_nessie_commit *commit, GHashTable *known);

/* Adds its tables, as one group. `known` is the set of paths that have been tables. One that Nessie
 * now denies is listed with an error, since it may still be there. */
void floe_nessie_commit_list(const floe_nessie_commit *commit, GHashTable *known,
                             floe_listing *listing);

/* The ids that a table's content chooses, over those of its metadata file. */
struct floe_overrides floe_nessie_overrides(const json_t *content);
