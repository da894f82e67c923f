/* S3 as a target. */
#pragma once

#include "src/store/s3/location.h"
#include "src/store/sink.h"

/* Borrows its arguments. */
struct floe_sink *floe_s3_sink_new(floe_http *http, struct floe_s3_access *access);
void floe_s3_sink_free(struct floe_sink *base);
