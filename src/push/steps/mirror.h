/* The steps of a Nessie mirror: copies for the commits that it lacks, and one publish. */
#pragma once

#include "src/push/target/target.h"

/* Appends the copy steps, which share no file, and sets what the publish step is to say; that
 * stays NULL if the mirror is up to date. Both are of use after a failure too, since one
 * reference or table does not hold up the others. The target is that of a dry run. */
bool floe_steps_plan_mirror(floe_target *target, uint64_t part_bytes, json_t *copies,
                            json_t **subject, GError **error);
