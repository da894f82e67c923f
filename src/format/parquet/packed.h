/* Parquet's two encodings of packed integers, decoded one value at a time from
 * borrowed bytes. Nothing is allocated; false means damaged or exhausted input. */
#pragma once

#include "src/base/span.h"

/* Values in one block of DELTA_BINARY_PACKED; writers use 128 to 2,048. */
#define FLOE_PARQUET_MAX_DELTA_BLOCK (1 << 24)

/* Values of one width, packed from the low bit of each byte upwards. */
struct floe_parquet_bits {
    struct floe_span bytes;
    uint64_t offset_bits;
    unsigned width;
};

/* The hybrid of repeated and bit-packed runs that holds levels and dictionary
 * indices. It does not know how many values it has: the last run may be padded. */
struct floe_parquet_rle {
    struct floe_span rest;
    struct floe_parquet_bits bits;
    uint64_t run_left;
    uint64_t repeated;
    bool packed;
};

bool floe_parquet_rle_start(struct floe_parquet_rle *rle, struct floe_span bytes, unsigned width);
bool floe_parquet_rle_next(struct floe_parquet_rle *rle, uint64_t *value);

/* DELTA_BINARY_PACKED. Sums wrap, so a 32-bit value is the low half of the result. */
struct floe_parquet_delta {
    struct floe_span rest;
    struct floe_span widths; /* of the current block's remaining miniblocks */
    struct floe_parquet_bits bits;
    uint64_t miniblocks_per_block, values_per_miniblock;
    uint64_t left, miniblock_left;
    uint64_t min_delta, value;
    bool at_first; /* the header holds the first value, and the blocks hold the others */
};

/* Also fails unless the header states exactly `count` values. */
bool floe_parquet_delta_start(struct floe_parquet_delta *delta, struct floe_span bytes,
                              uint64_t count);
bool floe_parquet_delta_next(struct floe_parquet_delta *delta, uint64_t *value);

/* Finds the bytes that follow the values of a decoder that has just been started. */
bool floe_parquet_delta_find_end(const struct floe_parquet_delta *delta, struct floe_span *after);
