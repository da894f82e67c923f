/* Deletion vectors. Only a Puffin file's footer names data files, so it alone is
 * replaced, and the offsets that manifests record still hold. */
#pragma once

#include "src/iceberg/file.h"

bool floe_vectors_rewrite(struct floe_span bytes, const struct floe_rewriter *rewriter,
                          struct floe_output *output, GError **error);
