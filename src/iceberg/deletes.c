#include "src/iceberg/deletes.h"

#include "src/format/avro/deletes.h"
#include "src/iceberg/path_field.h"

#define MAX_PATH_TOTAL_BYTES ((size_t)256 << 20)

struct collector {
    const struct floe_rewriter *rewriter;
    GTree *files; /* mapped path -> GArray of positions */
    size_t rows;
    size_t path_bytes;
    /* Rows come in runs of one path, which is mapped once. */
    GByteArray *run_path;
    GArray *run;
};

static bool start_run(struct collector *collector, struct floe_span path, GError **error)
{
    g_autofree char *recorded = floe_path_of_span(path, "a row's file_path", error);
    if (!recorded)
        return false;
    g_autofree char *mapped = floe_rewriter_path(collector->rewriter, recorded);
    collector->run = g_tree_lookup(collector->files, mapped);
    if (!collector->run) {
        collector->run = g_array_new(FALSE, FALSE, sizeof(int64_t));
        collector->path_bytes += path.size;
        g_tree_insert(collector->files, g_steal_pointer(&mapped), collector->run);
    }
    g_byte_array_set_size(collector->run_path, 0);
    floe_array_append(collector->run_path, path);
    return collector->path_bytes <= MAX_PATH_TOTAL_BYTES ||
           floe_fail(error, EFBIG, "its distinct paths take over 256 MiB");
}

static bool collect_row(void *data, struct floe_span path, int64_t pos, GError **error)
{
    struct collector *collector = data;
    collector->rows++;
    if (!(collector->run && floe_span_equal(path, floe_span_of_array(collector->run_path))) &&
        !start_run(collector, path, error))
        return false;
    g_array_append_val(collector->run, pos);
    return true;
}

static int compare_paths(const void *a, const void *b, void *unused)
{
    return strcmp(a, b);
}

static int compare_positions(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static bool is_sorted(const int64_t *positions, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (positions[i] < positions[i - 1])
            return false;
    }
    return true;
}

static gboolean add_sorted(void *path, void *value, void *files)
{
    GArray *positions = value;
    struct floe_deleted_rows rows = {path, &g_array_index(positions, int64_t, 0), positions->len};
    if (!is_sorted(rows.positions, rows.count))
        g_array_sort(positions, compare_positions);
    g_array_append_val(files, rows);
    return FALSE;
}

static bool write_rows(enum floe_file_kind kind, const struct floe_deleted_rows *files,
                       size_t count, struct floe_output *output, struct floe_rewritten *result,
                       GError **error)
{
    if (count > 0) {
        result->first_path = g_strdup(files[0].path);
        result->last_path = g_strdup(files[count - 1].path);
    }
    if (kind == FLOE_FILE_AVRO_DELETES)
        return floe_avro_write_deletes(files, count, output, error);
    struct floe_parquet_layout layout = {0};
    bool written = floe_parquet_write_deletes(files, count, output, &layout, error);
    result->path_column_size = layout.path_column_size;
    result->pos_column_size = layout.pos_column_size;
    return written;
}

bool floe_deletes_rewrite(enum floe_file_kind kind, struct floe_span bytes,
                          const struct floe_rewriter *rewriter, struct floe_output *output,
                          struct floe_rewritten *result, GError **error)
{
    g_autoptr(GTree) files =
        g_tree_new_full(compare_paths, NULL, g_free, (GDestroyNotify)g_array_unref);
    g_autoptr(GByteArray) run_path = g_byte_array_new();
    struct collector collector = {.rewriter = rewriter, .files = files, .run_path = run_path};
    if (kind == FLOE_FILE_AVRO_DELETES
            ? !floe_avro_read_deletes(bytes, collect_row, &collector, error)
            : !floe_parquet_read_deletes(bytes, collect_row, &collector, error))
        return false;

    result->rows = collector.rows;
    g_autoptr(GArray) sorted = g_array_new(FALSE, FALSE, sizeof(struct floe_deleted_rows));
    g_tree_foreach(files, add_sorted, sorted);
    return write_rows(kind, (const void *)sorted->data, sorted->len, output, result, error);
}
