/* The footer of any Parquet file: which columns it has and where their bytes lie.
 * It needs only the file's tail. Errors are EBADMSG for damage, EFBIG past a limit
 * of format.h, and ENOTSUP for encryption or chunks kept in other files. */
#pragma once

#include "src/base/error.h"
#include "src/format/parquet/format.h"

/* A file ends with the footer's length and the magic. */
#define FLOE_PARQUET_TRAILER_SIZE 8

#define FLOE_PARQUET_NO_FIELD_ID (-1)

/* A leaf of the schema. */
struct floe_parquet_column {
    char *name; /* its own, without those of the groups around it */
    int32_t field_id;
    int32_t type;       /* enum floe_parquet_type, or one that it leaves out */
    int32_t repetition; /* enum floe_parquet_repetition */
    bool nested;
};

/* The pages of one column in one row group. */
struct floe_parquet_chunk {
    struct floe_range range; /* dictionary included; {0, 0} if there are no pages */
    uint64_t value_count;
    int32_t type;
    int32_t codec; /* enum floe_parquet_codec, or an unknown one */
};

struct floe_parquet_row_group {
    uint64_t row_count;
    struct floe_parquet_chunk *chunks; /* one for each column, in the columns' order */
    size_t chunk_count;
};

/* Borrows nothing. Chunks lie between the leading magic and the footer and do not
 * overlap, and the row groups' counts add up to `row_count`. */
typedef struct floe_parquet_footer {
    uint64_t row_count;
    struct floe_parquet_column *columns;
    size_t column_count;
    struct floe_parquet_row_group *row_groups;
    size_t row_group_count;
} floe_parquet_footer;

/* Finds the footer, given the file's last bytes: the trailer or more. */
bool floe_parquet_footer_locate(struct floe_span tail, uint64_t file_size, struct floe_range *range,
                                GError **error);

/* Parses the bytes of that range, which starts at `offset`. */
floe_parquet_footer *floe_parquet_footer_parse(struct floe_span bytes, uint64_t offset,
                                               GError **error);

void floe_parquet_footer_free(floe_parquet_footer *footer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_parquet_footer, floe_parquet_footer_free)
