/* A snapshot's manifest list. It records each manifest's path and length. */
#pragma once

#include "src/iceberg/file.h"

bool floe_list_scan(const struct floe_reference *self, struct floe_span bytes,
                    floe_reference_fn *visit, void *data, GError **error);

bool floe_list_rewrite(struct floe_span bytes, const struct floe_rewriter *rewriter,
                       struct floe_output *output, GError **error);
