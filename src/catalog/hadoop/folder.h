/* A folder as a catalog: one table, or a warehouse with tables at its leaves. A
 * table is a folder whose metadata/ holds a metadata file. */
#pragma once

#include "src/catalog/catalog.h"

struct floe_catalog *floe_folder_catalog_new(const struct floe_catalog_config *config);
