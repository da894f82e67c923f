/* The version that a step names: where it is in the source, and whether it is still wanted. */
#pragma once

#include "src/push/steps/step.h"
#include "src/push/steps/tables.h"
#include "src/push/target/hadoop_commit.h"

struct floe_step_job {
    const floe_push_step *step;
    int64_t received_us;
    floe_target *target;
    floe_step_tables *tables;
};

/* The table's entry as it was planned. Fails unless the source lists the table, and keeps its
 * metadata in the folder of the step's. */
bool floe_step_job_find(const struct floe_step_job *job, struct floe_catalog_entry *entry,
                        GError **error);

/* A table push's `admit`. Fails with ENOMSG if a later version has overtaken the step, and with
 * EINVAL if the version is not the one that was planned. */
bool floe_step_job_admit(void *job, floe_target_table *table, const floe_head *head,
                         const floe_source_version *version, GError **error);

/* For a step that has failed: why it does not matter, if its metadata file has left the source
 * and the target is past it. Else NULL. */
const char *floe_step_job_excuse(const struct floe_step_job *job,
                                 const struct floe_catalog_entry *entry);
