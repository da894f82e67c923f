/* Turns what a catalog says, and what the options ask for, into staged versions.
 * Nothing that is staged is visible until the publisher shows it. */
#pragma once

#include "src/replica/replica.h"

/* Stages a listing in one transaction. A table whose name cannot be placed in the
 * tree is left out, and named in `misfit`. It `is_following` if the listing before was
 * recent enough to show that a new table is young. */
bool floe_stage_listing(floe_replica *replica, const floe_listing *listing, bool is_following,
                        GError **misfit, GError **error);

/* Whether some table stands at another point than --at asks for. */
bool floe_stage_needs_repointing(floe_replica *replica);

/* Stages each such table again, from the metadata file that the cache holds. */
bool floe_stage_repoint(floe_replica *replica, GError **error);

/* For --publish complete: where the visible version is not local, aims for the last
 * one that is, and sets `staged`. A table that has none is hidden until it does. */
bool floe_stage_fallback(floe_replica *replica, bool *staged, GError **error);
