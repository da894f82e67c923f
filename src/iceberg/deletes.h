/* Position delete files, in Parquet or Avro. Their rows name data files, so each
 * is written afresh: two columns, paths mapped, rows sorted again. */
#pragma once

#include "src/iceberg/file.h"

#define FLOE_DELETE_PATH_ID 2147483546
#define FLOE_DELETE_POS_ID 2147483545
/* Some DuckDB releases used this id for the path. */
#define FLOE_DELETE_PATH_ID_OF_DUCKDB 2147483646

bool floe_deletes_rewrite(enum floe_file_kind kind, struct floe_span bytes,
                          const struct floe_rewriter *rewriter, struct floe_output *output,
                          struct floe_rewritten *result, GError **error);
