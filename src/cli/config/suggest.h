/* "Did you mean ...?" */
#pragma once

#include <glib.h>

/* Words to end an error with: "; did you mean NAME?" for the one of `names` that is nearest to
 * `typed`, or "" if none is near. */
char *floe_suggest(const char *typed, const GPtrArray *names);
