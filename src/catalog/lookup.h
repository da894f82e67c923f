/* Asking for tables by name.
 *
 * A catalog may cut its listings short, or let a login read a table that it may not list. So an
 * --include without wildcards that no listed table matches is asked for by name, and a listing that
 * was refused is no loss if all that it could have added has been answered that way. */
#pragma once

#include "src/base/error.h"
#include "src/catalog/filter.h"

/* One poll's questions and answers. */
typedef struct floe_lookup floe_lookup;

/* Borrows the filter. `ref_folder` is what a Nessie reference's paths start with, or "". */
floe_lookup *floe_lookup_new(const struct floe_filter *filter, const char *ref_folder);
void floe_lookup_free(floe_lookup *lookup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_lookup, floe_lookup_free)

enum floe_finding {
    FLOE_FINDING_TABLE = 1, /* listed, loaded, or known before and not shown to be gone */
    FLOE_FINDING_ABSENT,
    FLOE_FINDING_UNKNOWN,
};

void floe_lookup_note(floe_lookup *lookup, const char *path, enum floe_finding finding);

/* The paths to ask for, given the tables noted so far. A dot in an --include may part two levels
 * or lie in a name, so one may give several. */
GStrv floe_lookup_paths(const floe_lookup *lookup);

/* Whether an --include spells out this very table. */
bool floe_lookup_is_named(const floe_lookup *lookup, const char *path);

/* Whether the answers leave no need to list the namespace at `path`, which is "" at the top. */
bool floe_lookup_covers(const floe_lookup *lookup, const char *path);

/* Whether the catalog has turned a request down, rather than failed to serve it. */
bool floe_lookup_is_refusal(const GError *error);

/* The names of a path's levels; NULL if no names give this path. */
GStrv floe_lookup_levels(const char *path);
