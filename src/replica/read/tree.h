/* The replica as a tree for fuse/ to serve. */
#pragma once

#include "fuse/tree.h"
#include "src/replica/replica.h"

/* Every inode has these, so that a command given a path can find the daemon. */
#define FLOE_XATTR_CACHE "user.floefs.cache"
#define FLOE_XATTR_PATH "user.floefs.path"

typedef struct floe_tree floe_tree;

extern const struct floe_tree_ops floe_replica_tree_ops;

floe_tree *floe_tree_new(floe_replica *replica);
void floe_tree_free(floe_tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_tree, floe_tree_free)
