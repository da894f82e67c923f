/* Lists the work of a push as steps, and writes nothing. */
#pragma once

#include "src/push/target/target.h"

/* Called one at a time, on any thread. A publish comes after the copies that it waits for. */
struct floe_plan_observer {
    void (*step)(void *data, const json_t *step);
    /* Something that is left out of the plan for a failure. The rest goes on. */
    void (*trouble)(void *data, const char *message);
    void *data;
};

/* The targets are those of a dry run. Blocks. */
void floe_steps_plan(const GPtrArray *targets, uint64_t part_bytes,
                     const struct floe_plan_observer *observer);
