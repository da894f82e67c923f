/* The version that a step names: where it is in the source, and whether it is still wanted. */
#pragma once

#include "src/push/steps/step.h"
#include "src/push/steps/tables.h"
#include "src/push/target/hadoop_commit.h"

struct floe_errand {
    const floe_push_step *step;
    int64_t received_us;
    floe_courier *courier;
    floe_step_tables *tables;
};

/* The table's entry as it was planned. Fails unless the source lists the table, and keeps its
 * metadata in the folder of the step's. */
bool floe_errand_find(const struct floe_errand *errand, struct floe_catalog_entry *entry,
                      GError **error);

/* A delivery's `admit`. Fails with ENOMSG if a later version has overtaken the step, and with
 * EINVAL if the edition is not the one that was planned. */
bool floe_errand_admit(void *errand, floe_depot *depot, const floe_head *head,
                       const floe_edition *edition, GError **error);

/* For a step that has failed: why it does not matter, if its metadata file has left the source
 * and the target is past it. Else NULL. */
const char *floe_errand_excuse(const struct floe_errand *errand,
                               const struct floe_catalog_entry *entry);
