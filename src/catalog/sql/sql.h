/* The SQL catalog that PyIceberg and Java's JdbcCatalog share, in SQLite or PostgreSQL. */
#pragma once

#include "src/catalog/catalog.h"

struct floe_catalog *floe_sql_catalog_new(const struct floe_catalog_config *config);
extern const char *const floe_sql_settings[];
