/* Finds the name that a mistyped one was meant to be. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The one of `names` that is nearest to `typed`; NULL if there are no names. `is_near` is
 * optional, and is told whether the two are so alike that one may be a slip for the other. */
const char *floe_nearest_name(const char *typed, const GPtrArray *names, bool *is_near);
