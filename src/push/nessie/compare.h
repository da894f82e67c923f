/* Compares a reference's head in the mirror with the source's, key by key and file by file.
 *
 * Replaying a log does not prove them equal: the source may hide keys from its log, its history
 * may have been cut, and the target may have lost files. */
#pragma once

#include "src/push/nessie/replay.h"

/* Sends again the files that the target lacks, and makes up any other difference in one more
 * commit. `outcome` is that of the floe_replay which has put the reference in its place. Adds the
 * path of each table and view at that head to `paths`, chosen or not.
 *
 * Fails with EACCES if the source shows that it hides keys from its listing as well. */
bool floe_compare_heads(const struct floe_pass *pass, const struct floe_nessie_ref *wanted,
                        struct floe_outcome *outcome, GPtrArray *paths, GError **error);
