/* An Iceberg REST catalog: rest+https://HOST/PATH. */
#pragma once

#include "src/catalog/catalog.h"

struct floe_catalog *floe_rest_catalog_new(const struct floe_catalog_config *config);
extern const char *const floe_rest_settings[];
