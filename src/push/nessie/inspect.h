/* Checks a mirrored table or view from the target alone, for when the source has lost its copy. */
#pragma once

#include "src/push/target/target.h"

/* Reads the metadata file at `location`, as engines see it, and every manifest below it. Fails,
 * naming the file, if one that they reach is missing or archived, or is not as the
 * journal recorded it. */
bool floe_inspect_files(floe_target *target, const char *location, GError **error);
