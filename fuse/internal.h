/* What server.c, which owns the session, shares with ops.c, which speaks in it. */
#pragma once

#include "fuse/passthrough.h"
#include "fuse/server.h"
#include "src/base/pool.h"
#include "src/base/thread.h"

#include <stdatomic.h>

struct floe_server {
    struct fuse_session *session;
    const struct floe_tree_ops *ops;
    void *tree;
    floe_passthrough *passthrough;
    floe_pool *notifier;
    atomic_uint notices; /* queued or being sent */

    pthread_mutex_t lock; /* guards the rest */
    unsigned requests;    /* that the tree has not ended */
    GHashTable *files;    /* the set of open ones */
    GHashTable *guesses;  /* inode -> struct guess, see ops.c */
};

/* Telling the kernel something may wait for a request to be answered, so it has
 * threads of its own. The job counts itself off `notices`. */
void floe_server_notify(floe_server *server, enum floe_priority priority, floe_job_fn *job,
                        void *data);

extern const struct fuse_lowlevel_ops floe_kernel_ops;
