/* Server-side copies within one S3 endpoint: the `copy` of sink.h. */
#pragma once

#include "src/store/sink.h"

bool floe_s3_copy(struct floe_sink *base, const char *uri, floe_stores *source, const char *from,
                  struct floe_copied *copied, GError **error);
