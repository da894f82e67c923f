/* Locations, as Iceberg records them. They are bytes: never percent-decoded, and
 * encoded once, for HTTP alone. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* One spelling for each place: s3a:// and s3n:// become s3://, a file: URI on
 * this host becomes an absolute path, and a leading "./" goes. */
char *floe_uri_canonical(const char *uri);

/* The canonical spelling with no trailing slash, for use as a prefix. */
char *floe_uri_folder(const char *uri);

/* The length of the scheme in "SCHEME://...", or 0. */
size_t floe_uri_scheme_length(const char *uri);

/* What follows "FOLDER/" in `uri`; "" for the folder itself; NULL if it is
 * elsewhere. Whole segments only: t_old is not in t. */
const char *floe_uri_below(const char *uri, const char *folder);

/* "FOLDER/REST", or the folder itself when `rest` is empty. */
char *floe_uri_join(const char *folder, const char *rest);

/* All before, and all after, the last slash. */
char *floe_uri_parent(const char *uri);
const char *floe_uri_name(const char *uri);

/* Whether any segment is "..". */
bool floe_uri_climbs(const char *uri);

/* Percent-encodes all but unreserved characters and those in `keep`. */
char *floe_uri_encode(const char *text, const char *keep);
