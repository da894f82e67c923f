/* What the catalogs that walk their namespaces one by one have in common. */
#pragma once

#include "src/catalog/catalog.h"

/* False only if the filter can want nothing below the namespace at `path`, which
 * then need not be listed, and may be one that we have no right to list. */
bool floe_walk_enters(const struct floe_filter *filter, const char *path);

/* Makes a failure to list the namespace at `path` the listing's gap. Of several,
 * the same one is kept whichever came first, so that the error does not flicker. */
void floe_walk_note_gap(floe_listing *listing, const char *path, const GError *cause);
