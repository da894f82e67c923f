/* Decodes the values of one column chunk, page by page, in every encoding that
 * Parquet has for INT64 and BYTE_ARRAY. A value comes out as bytes: an INT64 as
 * eight, little-endian. Pages are borrowed until their last value has been used,
 * and the dictionary until the decoder is freed. */
#pragma once

#include "src/base/error.h"
#include "src/format/parquet/format.h"

typedef struct floe_parquet_values floe_parquet_values;

floe_parquet_values *floe_parquet_values_new(enum floe_parquet_type type);
void floe_parquet_values_free(floe_parquet_values *values);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_parquet_values, floe_parquet_values_free)

/* Both fail with ENOTSUP for an unknown encoding, and with EBADMSG for damage. */
bool floe_parquet_values_set_dictionary(floe_parquet_values *values, int32_t encoding,
                                        struct floe_span bytes, uint32_t count, GError **error);
bool floe_parquet_values_start_page(floe_parquet_values *values, int32_t encoding,
                                    struct floe_span bytes, uint32_t count, GError **error);

/* How many values of the current page have not been taken. */
uint32_t floe_parquet_values_left(const floe_parquet_values *values);

/* `value` is valid until the next call on this decoder. */
bool floe_parquet_values_next(floe_parquet_values *values, struct floe_span *value, GError **error);
