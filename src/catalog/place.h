/* Where a source's tables are, for a mount and for a push alike. */
#pragma once

#include "src/catalog/catalog.h"
#include "src/iceberg/locator.h"
#include "src/iceberg/metadata.h"

/* The scope of a source's locator, or NULL. */
char *floe_place_scope(const struct floe_catalog_config *config);

/* Takes account of a metadata file that was read from `uri`. */
void floe_place_table(struct floe_placement *placement, const struct floe_locator *locator,
                      const char *uri, const floe_metadata *metadata);
