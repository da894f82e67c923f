/* libfuse 3.18, if it was built without statx as conda-forge's is, takes the kernel's
 * STATX requests and never answers them. Whoever asks for a file's birth time, as every
 * Rust program does, then hangs beyond killing. */
#pragma once

#include "fuse/libfuse.h"

#include <stdbool.h>

/* Has a mounted session decline those requests before libfuse sees them. After the first,
 * the kernel asks with GETATTR instead. */
bool floe_statx_decline(struct fuse_session *session);
