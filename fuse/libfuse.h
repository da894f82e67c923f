/* libfuse's low-level API, at the version that fuse/ is written for. */
#pragma once

#define FUSE_USE_VERSION 312

#include <fuse_lowlevel.h>

/* libfuse 3.17 has a second field for features, and refuses a mix of the two. */
static inline void floe_decline_features(struct fuse_conn_info *connection, unsigned features)
{
#ifdef HAVE_FUSE_SET_FEATURE_FLAG
    fuse_unset_feature_flag(connection, features);
#else
    connection->want &= ~features;
#endif
}
