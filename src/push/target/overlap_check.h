/* Whether a target is the primary, or another target, under a different name.
 *
 * Only folders whose buckets and paths would overlap on one server are in question. Listings
 * decide it: one place shows the same files, with the same times and tags, by either way. Where
 * there is nothing to list, or one side may not, a probe is written through the target, looked for
 * the other way, and removed. All of this blocks, and is thread-safe. */
#pragma once

#include "src/push/target/target.h"

/* What a courier has found out. */
typedef struct floe_apart floe_apart;

floe_apart *floe_apart_new(void);
void floe_apart_free(floe_apart *apart);

/* Comes before the first write to a `folder` of the target, for the table or view that was read
 * from `metadata_uri`, and whose files are in `home`, if that is known. Fails with EINVAL if the
 * folder or the target overlaps the primary, or another target. */
bool floe_apart_check(floe_courier *courier, const char *metadata_uri, const char *home,
                      const char *folder, GError **error);

/* The same for a folder that has the table's metadata file already, whatever its path. */
bool floe_apart_check_files(floe_courier *courier, const char *metadata_uri, const char *folder,
                            GError **error);
