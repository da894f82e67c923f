/* Pushes every table of a source to every target: once, or for as long as it commits.
 *
 * The calling thread polls the source. Each target has threads of its own, on which each table
 * goes by itself, so neither a large table nor a slow target holds up the others. Only a table
 * of a higher replication.priority does. */
#pragma once

#include "src/push/target/target.h"

/* Called one at a time, on any thread. */
struct floe_push_observer {
    /* Several times a second. */
    void (*tick)(void *data);
    /* While following: a table's result, as from floe_table_push_run, after each push of it. */
    void (*pushed)(void *data, const floe_target *target, const json_t *result);
    /* While following a replica: the names of its dropped and held tables, when they change. */
    void (*lost)(void *data, const json_t *tables);
    void *data;
};

/* `targets` is not empty. Returns the summary that docs/reference/push.md gives for --json, once
 * all is done or the source and the targets' stores have been interrupted. A follower also returns
 * if the source refuses its first listing. */
json_t *floe_push_run(const GPtrArray *targets, const struct floe_push_observer *observer);
