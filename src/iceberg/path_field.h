/* Paths in the records of manifests and manifest lists. */
#pragma once

#include "src/format/avro/avro.h"
#include "src/iceberg/file.h"

/* Checks that bytes are a path: not empty, not absurdly long, and free of NUL.
 * `what` names their place in the message. */
char *floe_path_of_span(struct floe_span bytes, const char *what, GError **error);

char *floe_path_field_get(const floe_avro_field *field, const char *what, GError **error);

/* Replaces a field that holds `recorded` with the replica's path for it. */
void floe_path_field_rewrite(floe_avro_field *field, const struct floe_rewriter *rewriter,
                             const char *recorded);

/* A count that is absent or negative reads as 0. */
uint64_t floe_count_field_get(const floe_avro_field *field);
