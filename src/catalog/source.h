/* A SOURCE, as the user names it. */
#pragma once

#include <stdbool.h>

enum floe_source_kind {
    FLOE_SOURCE_FOLDER,
    FLOE_SOURCE_FILE,
    FLOE_SOURCE_REST,
    FLOE_SOURCE_NESSIE,
    FLOE_SOURCE_GLUE,
    FLOE_SOURCE_SQL,
};

enum floe_source_kind floe_source_kind(const char *source);

/* One spelling of a source: canonical, absolute, with no trailing slash and no password. */
char *floe_source_normalise(const char *source);

/* The address as it is, but for any password. */
char *floe_source_without_password(const char *uri);

/* The folder outside which the source's tables may not name local files; NULL for
 * a catalog, whose tables each have their own. */
char *floe_source_scope(const char *source);

/* The same for one metadata file. */
char *floe_metadata_scope(const char *uri);

/* What the source's one table is called; for others, a word that will do. */
char *floe_source_table_name(const char *source);

/* Whether these --ref values give each reference a folder: several, or a glob. */
bool floe_source_has_ref_folders(char *const *refs);
