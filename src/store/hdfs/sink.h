/* HDFS as a target. */
#pragma once

#include "src/store/hdfs/path.h"

/* The methods for the `sink` of a floe_webhdfs. */
extern const struct floe_sink floe_webhdfs_sink;
