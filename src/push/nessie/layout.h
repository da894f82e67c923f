/* Where a mirror keeps a table or a view. Both names follow from a metadata file alone, not from
 * a key or a reference, so branches and renames share files. */
#pragma once

#include "src/base/json.h"
#include "src/push/target/target.h"

/* The folder in the target: the location's last segment, and a digest of it and the UUID. */
char *floe_mirror_folder(const char *location, const char *uuid);

/* The name in that folder for the metadata file at `uri`, given `json` as it is to be kept but
 * before its paths are rewritten. It is never that of a Hadoop version, nor of a compressed file.
 */
char *floe_mirror_metadata_name(const char *uri, json_t *json);

/* Whether the metadata file at `location` in the mirror has such a name for the one at `uri`. */
bool floe_mirror_is_named_for(const char *location, const char *uri);

enum floe_mirror_file {
    FLOE_MIRROR_FILE_ABSENT,
    FLOE_MIRROR_FILE_DAMAGED,
    FLOE_MIRROR_FILE_SOUND,
};

/* Looks for a metadata file in the target. Other bytes are damage if the mirror's head already
 * names the file, and else fail with EEXIST. */
bool floe_mirror_find_file(floe_target *target, const char *uri, struct floe_span bytes,
                           bool is_committed, enum floe_mirror_file *state, GError **error);

/* Removes the private properties of a namespace or a view, and the location that it may name. */
void floe_mirror_drop_private(json_t *properties);
