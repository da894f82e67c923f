/* The variable-length integers that Avro, Thrift and Parquet share: seven bits
 * a byte, low bits first; signed values in zigzag form. */
#pragma once

#include "src/base/span.h"

/* Consumes one value from `rest`; false if it is cut off or over ten bytes. */
static inline bool floe_varint_take(struct floe_span *rest, uint64_t *value)
{
    uint64_t result = 0;
    for (size_t i = 0; i < rest->size && i < 10; i++) {
        result |= (uint64_t)(rest->data[i] & 0x7f) << (7 * i);
        if (rest->data[i] < 0x80) {
            rest->data += i + 1;
            rest->size -= i + 1;
            *value = result;
            return true;
        }
    }
    return false;
}

static inline bool floe_zigzag_take(struct floe_span *rest, int64_t *value)
{
    uint64_t raw;
    if (!floe_varint_take(rest, &raw))
        return false;
    *value = (int64_t)((raw >> 1) ^ (0 - (raw & 1)));
    return true;
}

static inline void floe_varint_append(GByteArray *out, uint64_t value)
{
    uint8_t bytes[10];
    guint size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    g_byte_array_append(out, bytes, size);
}

static inline void floe_zigzag_append(GByteArray *out, int64_t value)
{
    floe_varint_append(out, ((uint64_t)value << 1) ^ (value < 0 ? UINT64_MAX : 0));
}
