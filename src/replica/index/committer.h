/* Group commit. A commit of the index waits for the disk twice, so small changes
 * gather while one is under way, and share the next. Each is still all or nothing,
 * and nobody sees it before it is durable. */
#pragma once

#include "cache/index.h"
#include "src/base/task.h"

typedef struct floe_committer floe_committer;

struct floe_change {
    /* Runs on the committer's thread, and sees the changes added before it. If another
     * of its group fails, it is run again in a new transaction. */
    bool (*apply)(void *data, floe_txn *txn, GError **error);
    /* Optional. Runs once, after the commit, and before any later change is committed.
     * `*error` is the outcome, which it may turn into a failure. */
    void (*end)(void *data, GError **error);
    void *data;
    size_t held_bytes; /* roughly, the memory that `data` takes */
};

floe_committer *floe_committer_new(floe_index *index, floe_scheduler *scheduler);

/* Commits what is left. */
void floe_committer_free(floe_committer *committer);

/* The task ends once the change is durable. It needs no worker, so a step may wait
 * for it. The call blocks while the changes that wait, this one included, hold much memory,
 * so it is never made inside a write transaction. */
floe_task *floe_committer_add(floe_committer *committer, struct floe_change change);
