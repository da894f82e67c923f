/* A local folder as a target. A call that is stuck in the kernel, as on a dead NFS server,
 * stays stuck. */
#pragma once

#include "src/store/sink.h"

#include <stdatomic.h>

/* Calls end with ECANCELED once `*cancelled` is set. */
struct floe_sink *floe_file_sink_new(const atomic_bool *cancelled);
void floe_file_sink_free(struct floe_sink *base);
