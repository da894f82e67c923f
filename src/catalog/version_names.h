/* Picks a table's current metadata file from the names in its metadata folder.
 *
 * The highest number wins, because a hint is written after its commit and may be
 * stale, empty or missing. The hint only settles what numbers cannot. But numbers
 * start again when a table is made anew or moves into a catalog, and the old files
 * stay. A first version that was written after the highest gives that away. */
#pragma once

#include "base/error.h"
#include "base/span.h"

/* NAME.metadata.json, NAME.gz.metadata.json or NAME.metadata.json.gz. */
bool floe_is_metadata_name(const char *name);

/* The number in such a name, or -1. */
int64_t floe_metadata_number(const char *name);

struct floe_candidate {
    char *name;
    char *tag;
    int64_t number; /* -1 if its name has none */
    int64_t modified_ms;
};

typedef struct floe_candidates floe_candidates;

floe_candidates *floe_candidates_new(void);
void floe_candidates_free(floe_candidates *candidates);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_candidates, floe_candidates_free)

/* Takes every file in the folder, in any order. */
void floe_candidates_add(floe_candidates *candidates, const char *name, const char *tag,
                         int64_t modified_ms);

bool floe_candidates_exist(const floe_candidates *candidates);

/* Whether there is a hint, and reading it could change the choice. */
bool floe_candidates_need_hint(const floe_candidates *candidates);

/* There must be a candidate. Fails with ENOTUNIQ, naming the files, if there is no telling. */
const struct floe_candidate *floe_candidates_choose(floe_candidates *candidates,
                                                    struct floe_span hint, GError **error);
