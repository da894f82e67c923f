/* A local folder as a store. A file's tag is its modification time. */
#pragma once

#include "src/store/backend.h"
#include "src/store/sink.h"

#include <stdatomic.h>

/* Requests end with ECANCELED once `*cancelled` is set. */
struct floe_backend *floe_file_store_new(int64_t timeout_ms, const atomic_bool *cancelled);

/* The writing side: sink.c. Calls end with ECANCELED once `*cancelled` is set. */
struct floe_sink *floe_file_sink_new(const atomic_bool *cancelled);
void floe_file_sink_free(struct floe_sink *base);
