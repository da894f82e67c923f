/* Runs steps, one at a time. Any step may be run twice, late, or beside any other. */
#pragma once

#include "src/push/nessie/mirror.h"
#include "src/push/steps/step.h"
#include "src/push/steps/tables.h"

typedef struct floe_porter floe_porter;

/* What the porters of one command share and borrow. */
struct floe_porter_config {
    const GPtrArray *couriers;
    floe_step_tables *tables;
    floe_audit_fn *audit; /* optional */
    void *audit_data;
};

floe_porter *floe_porter_new(const struct floe_porter_config *config);
void floe_porter_free(floe_porter *porter);

/* Blocks, and returns the result line of docs/reference/beam.md, which tells of any failure too.
 * `received_us` is a time after the step was planned, by the monotonic clock. */
json_t *floe_porter_run(floe_porter *porter, const floe_push_step *step, int64_t received_us);
