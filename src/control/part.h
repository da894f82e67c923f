/* The part of some tables that --snapshot and --partition choose. It is worked out from the
 * originals each time, and only as a set of files to leave out, so the cache records nothing. */
#pragma once

#include "src/control/goal.h"

typedef struct floe_part floe_part;

/* `choice` is {"snapshot_id": optional, "partitions": [NAME=VALUE...]}. Borrows `tables`.
 * Leaves out the other snapshots, or fails if any table cannot be chosen from so. */
floe_part *floe_part_new(floe_replica *replica, const GPtrArray *tables, const json_t *choice,
                         GError **error);
void floe_part_free(floe_part *part);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_part, floe_part_free)

struct floe_goal floe_part_goal(const floe_part *part);

/* Leaves out the other partitions too. Blocks, and fetches one by one whatever manifest is
 * still unread. */
bool floe_part_narrow(floe_part *part, GError **error);

/* {"snapshot_id": a string, if there is just one; "data_files" and "left_out": counts, if
 * partitions were chosen}. */
json_t *floe_part_describe(const floe_part *part);

/* Blocks. Adds each table's failure to the answer. False if the client has gone. */
bool floe_part_copy(floe_replica *replica, struct floe_goal goal, uint64_t bwlimit,
                    const struct floe_client *client, json_t *answer);
