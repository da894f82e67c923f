/* Nessie, through its API v2: the tables of one or more branches or tags. */
#pragma once

#include "src/catalog/catalog.h"

struct floe_catalog *floe_nessie_catalog_new(const struct floe_catalog_config *config);
