/* A ranged read from HDFS. store.h gives the rules. */
#pragma once

#include "src/store/backend.h"

void floe_webhdfs_read(struct floe_backend *store, struct floe_read *read,
                       enum floe_priority priority);
