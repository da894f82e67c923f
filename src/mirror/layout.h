/* Where a mirror keeps a table or a view. Both names follow from a metadata file alone, not from
 * a key or a reference, so branches and renames share files. */
#pragma once

#include "base/json.h"
#include "src/push/courier.h"

/* The folder in the target: the location's last segment, and a digest of it and the UUID. */
char *floe_mirror_folder(const char *location, const char *uuid);

/* The name in that folder for the metadata file at `uri`, given `json` as it is to be kept but
 * before its paths are rewritten. It is never that of a Hadoop version, nor of a compressed file.
 */
char *floe_mirror_metadata_name(const char *uri, json_t *json);

/* Looks for a metadata file in the target. Fails with EEXIST if it is there with other bytes. */
bool floe_mirror_find_file(floe_courier *courier, const char *uri, struct floe_span bytes,
                           bool *is_held, GError **error);

/* Removes the private properties of a namespace or a view, and the location that it may name. */
void floe_mirror_drop_private(json_t *properties);
