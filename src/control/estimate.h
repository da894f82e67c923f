/* What a prefetch has still to fetch. */
#pragma once

#include "src/control/goal.h"

/* A file that several tables share counts once. */
struct floe_estimate {
    uint64_t files;
    uint64_t bytes;
    uint64_t footprint; /* the space that they need in the cache */
    uint64_t unread;    /* lists and manifests, whose files are not counted */
};

/* From the index alone. */
struct floe_estimate floe_estimate_take(floe_replica *replica, struct floe_goal goal);

/* Fetches the lists and manifests that are unread, as far as they can be had, and
 * asks the store about sizes that are hard to believe. Blocks.
 * False if the client has gone, or the replica is stopping. */
bool floe_estimate_prepare(floe_replica *replica, struct floe_goal goal,
                           const struct floe_client *client);
