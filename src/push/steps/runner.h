/* Runs steps, one at a time. Any step may be run twice, late, or beside any other. */
#pragma once

#include "src/push/nessie/mirror.h"
#include "src/push/steps/step.h"
#include "src/push/steps/tables.h"

typedef struct floe_step_runner floe_step_runner;

/* What the runners of one command share and borrow. */
struct floe_step_runner_config {
    const GPtrArray *targets;
    floe_step_tables *tables;
    floe_audit_fn *audit; /* optional */
    void *audit_data;
};

floe_step_runner *floe_step_runner_new(const struct floe_step_runner_config *config);
void floe_step_runner_free(floe_step_runner *runner);

/* Blocks, and returns the result line of docs/reference/beam.md, which tells of any failure too.
 * `received_us` is a time after the step was planned, by the monotonic clock. */
json_t *floe_step_runner_run(floe_step_runner *runner, const floe_push_step *step,
                             int64_t received_us);
