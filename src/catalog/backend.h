/* What each kind of catalog, in its subfolder, gives catalog.c to choose from. */
#pragma once

#include "src/catalog/catalog.h"

struct floe_catalog *floe_folder_catalog_new(const struct floe_catalog_config *config);
struct floe_catalog *floe_nessie_catalog_new(const struct floe_catalog_config *config);

struct floe_catalog *floe_rest_catalog_new(const struct floe_catalog_config *config);
extern const char *const floe_rest_settings[];

struct floe_catalog *floe_glue_catalog_new(const struct floe_catalog_config *config);
extern const char *const floe_glue_settings[];

/* Which catalog glue:// means. The region may be NULL. The place is a "\nLINE" for a given
 * endpoint, and another for a profile that supplies the credentials, and so the account. */
char *floe_glue_region(GHashTable *settings);
char *floe_glue_place(GHashTable *settings);

struct floe_catalog *floe_sql_catalog_new(const struct floe_catalog_config *config);
extern const char *const floe_sql_settings[];
