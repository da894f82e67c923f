/* The two columns of an Iceberg position delete file in Avro. The contracts are
 * those of their Parquet twins. */
#pragma once

#include "src/format/parquet/deletes.h"

bool floe_avro_read_deletes(struct floe_span file, floe_delete_row_fn *row, void *data,
                            GError **error);

bool floe_avro_write_deletes(const struct floe_deleted_rows *files, size_t count,
                             struct floe_output *output, GError **error);
