/* A view in a mirror: its one metadata file, with a location in the target. */
#pragma once

#include "src/push/target/target.h"

/* Copies the file at `uri`, unless this is a dry run, and returns its URI as engines see it. Sets
 * `*bytes` to its size, or to 0 if it was there. `held` is the URI that the mirror's head has for
 * it, or NULL. ENOENT means that the source has lost it. */
char *floe_mirror_view(floe_target *target, const char *uri, const char *held, uint64_t *bytes,
                       GError **error);
