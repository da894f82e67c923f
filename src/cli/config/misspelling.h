/* Paths that were meant as something else. Taken at its word, s3:/backup/wh would fill a local
 * folder called "s3:", and the push would be called done. */
#pragma once

#include "src/base/error.h"

/* Fails for a relative path that begins like a store's address, or with a ~ that no shell has
 * expanded. One whose first folder exists passes, and so does anything after "./". */
bool floe_misspelling_check(const char *path, GError **error);
