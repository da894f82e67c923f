/* The AWS Glue Data Catalog: glue://, or glue://CATALOG_ID. */
#pragma once

#include "src/catalog/catalog.h"

struct floe_catalog *floe_glue_catalog_new(const struct floe_catalog_config *config);
extern const char *const floe_glue_settings[];

/* Which catalog glue:// means. The region may be NULL. The place is a "\nLINE" for a given
 * endpoint, and another for a profile that supplies the credentials, and so the account. */
char *floe_glue_region(GHashTable *settings);
char *floe_glue_place(GHashTable *settings);
