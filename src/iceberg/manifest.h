/* A manifest. Each entry holds a file's path; one for position deletes also holds
 * the paths of the data files that it applies to, and sizes that a rewrite changes. */
#pragma once

#include "src/iceberg/file.h"

bool floe_manifest_scan(const struct floe_reference *self, struct floe_span bytes,
                        floe_reference_fn *visit, void *data, GError **error);

bool floe_manifest_rewrite(struct floe_span bytes, const struct floe_rewriter *rewriter,
                           struct floe_output *output, GError **error);

/* The same for a snapshot's manifest list. */
bool floe_list_scan(const struct floe_reference *self, struct floe_span bytes,
                    floe_reference_fn *visit, void *data, GError **error);

bool floe_list_rewrite(struct floe_span bytes, const struct floe_rewriter *rewriter,
                       struct floe_output *output, GError **error);
