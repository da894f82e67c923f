/* What one prefetch is to make local. */
#pragma once

#include "src/control/service.h"

struct floe_goal {
    const GPtrArray *tables;
    enum floe_history history;
    /* NULL for a full copy of each table's candidate. Else the goal is a part of the version
     * that each table shows: all that it reaches, in any history, without these files. */
    const floe_inode_set *left_out;
};

void floe_goal_walk(floe_replica *replica, struct floe_goal goal, floe_reached_fn *visit,
                    void *data);

/* A progress report. */
json_t *floe_goal_sum_up(floe_replica *replica, struct floe_goal goal);
