/* How long a target keeps superseded versions. That is stored in each table's journal and, for the
 * tables that are yet to come, in a journal at the top of the target. The longer of the two holds.
 * Each is a piece whose label is the time in milliseconds, so a listing tells it. */
#pragma once

#include "src/push/target/table.h"

/* What a push knows of one target's retention. */
typedef struct floe_target_retention floe_target_retention;

floe_target_retention *floe_target_retention_new(void);
void floe_target_retention_free(floe_target_retention *retention);

/* Sets the target table's `retain_ms`: to --retain if that was given, else to what is stored, else
 * to the default. Stores it, unless this is a dry run; `changes_retention` tells if that is needed.
 * Blocks, the first time for each target table. */
bool floe_target_retention_resolve(floe_target_table *table, GError **error);

/* Lengthens it, if another push has lengthened the target's since. */
bool floe_target_retention_refresh(floe_target_table *table, GError **error);
