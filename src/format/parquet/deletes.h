/* The two columns of an Iceberg position delete file in Parquet: `file_path`
 * (field 2147483546) and `pos` (2147483545). Bytes in, bytes out. */
#pragma once

#include "src/base/output.h"

/* Takes one row. `path` is borrowed for the call. */
typedef bool floe_delete_row_fn(void *data, struct floe_span path, int64_t pos, GError **error);

/* Calls `row` for every row of `file`, in order, holding a few pages in memory
 * at a time. Other columns are ignored. Fails with EBADMSG for a damaged file,
 * a null among the rows included, with ENOTSUP, naming the feature, for an
 * encrypted file or an unknown codec or encoding, and with EFBIG past a limit of
 * format.h. Damage may come to light after some rows have been passed on. */
bool floe_parquet_read_deletes(struct floe_span file, floe_delete_row_fn *row, void *data,
                               GError **error);

/* The deleted rows of one data file. */
struct floe_deleted_rows {
    const char *path;
    const int64_t *positions; /* ascending */
    size_t count;             /* at least one */
};

/* What a manifest entry records about the layout of a written file. */
struct floe_parquet_layout {
    uint64_t path_column_size;
    uint64_t pos_column_size;
};

/* Writes a whole file with one row group, which starts at offset 4 (or with
 * none, when `count` is 0). `files` are in ascending byte order of path. The
 * same rows always give the same bytes. `output` starts empty. Before anything is
 * written, fails with EINVAL if a path comes twice or anything is out of order
 * (a position may repeat), and with EFBIG past a limit of format.h. */
bool floe_parquet_write_deletes(const struct floe_deleted_rows *files, size_t count,
                                struct floe_output *output, struct floe_parquet_layout *layout,
                                GError **error);
