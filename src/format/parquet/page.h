/* The pages of a column that is neither nested nor repeated, and that must hold
 * no nulls. Errors are EBADMSG for damage or a null, EFBIG past
 * FLOE_PARQUET_MAX_PAGE_SIZE, and ENOTSUP for an unknown codec or level encoding. */
#pragma once

#include "src/base/error.h"
#include "src/format/parquet/format.h"

struct floe_parquet_page {
    int32_t type;        /* enum floe_parquet_page_type, or an unknown one */
    int32_t value_count; /* never negative; 0 in a page of neither data nor dictionary */
    int32_t encoding;
    int32_t decoded_size;
    struct floe_span stored; /* what follows the header, borrowed from the chunk */

    int32_t level_encoding; /* version 1 */

    int32_t null_count, row_count; /* version 2 */
    int32_t repetition_size, definition_size;
    bool stored_plain;
};

/* Consumes one page from the rest of a chunk, and checks its CRC if it has one. */
bool floe_parquet_page_take(struct floe_span *chunk, struct floe_parquet_page *page,
                            GError **error);

/* Decompresses a data or dictionary page and checks its levels. `values`, still
 * encoded, then points into the chunk or into `buffer`, which is overwritten. */
bool floe_parquet_page_open(const struct floe_parquet_page *page, int32_t codec, bool nullable,
                            GByteArray *buffer, struct floe_span *values, GError **error);
