/* Thrift, and Parquet's footer, pages and encodings, up to the rewriter of position deletes.
 * An input is a file. */
#include "src/format/parquet/footer.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/rewriting.h"

/* A few bytes can encode millions of rows, which take time and show nothing new. */
#define MOST_ROWS 5000

/* Read-ahead fetches these ranges on the footer's word. */
static void check_chunks(const floe_parquet_footer *footer, uint64_t footer_offset)
{
    uint64_t rows = 0, bytes = 0;
    for (size_t i = 0; i < footer->row_group_count; i++) {
        const struct floe_parquet_row_group *group = &footer->row_groups[i];
        g_assert_true(g_uint64_checked_add(&rows, rows, group->row_count));
        g_assert_cmpuint(group->chunk_count, ==, footer->column_count);
        for (size_t k = 0; k < group->chunk_count; k++) {
            struct floe_range range = group->chunks[k].range;
            g_assert_true(range.size == 0 || range.offset >= FLOE_PARQUET_MAGIC_SIZE);
            g_assert_cmpuint(range.offset, <=, footer_offset);
            g_assert_cmpuint(range.size, <=, footer_offset - range.offset);
            bytes += range.size;
        }
    }
    g_assert_cmpuint(rows, ==, footer->row_count);
    g_assert_cmpuint(bytes, <=, footer_offset);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct floe_span file = {data, size};
    struct floe_range range;
    GError *error = NULL;
    if (!accepted(floe_parquet_footer_locate(file, size, &range, &error), &error))
        return 0;
    g_assert_cmpuint(floe_range_end(range) + FLOE_PARQUET_TRAILER_SIZE, ==, size);

    g_autoptr(GBytes) bytes = g_bytes_new(data + range.offset, range.size);
    g_autoptr(floe_parquet_footer) footer =
        floe_parquet_footer_parse(floe_span_of_bytes(bytes), range.offset, &error);
    if (!accepted(footer, &error))
        return 0;
    check_chunks(footer, range.offset);
    if (footer->row_count <= MOST_ROWS)
        check_rows_survive(FLOE_FILE_PARQUET_DELETES, file);
    return 0;
}
