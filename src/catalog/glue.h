/* The AWS Glue Data Catalog: glue://, or glue://CATALOG_ID. */
#pragma once

#include "src/catalog/catalog.h"

struct floe_catalog *floe_glue_catalog_new(const struct floe_catalog_config *config);
bool floe_glue_knows_setting(const char *key);
