/* What server.c, which owns the session, shares with ops.c, which speaks in it. */
#pragma once

#define FUSE_USE_VERSION 312

#include "base/pool.h"
#include "base/thread.h"
#include "fuse/server.h"

#include <fuse_lowlevel.h>

struct floe_server {
    struct fuse_session *session;
    const struct floe_tree_ops *ops;
    void *tree;
    floe_pool *notifier;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t idle;
    unsigned requests;   /* that the tree has not ended */
    GHashTable *files;   /* the set of open ones */
    GHashTable *guesses; /* inode -> struct guess, see ops.c */
};

extern const struct fuse_lowlevel_ops floe_kernel_ops;
