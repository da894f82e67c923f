#include "src/format/crc32c.h"

#ifdef __x86_64__
#include <nmmintrin.h>

__attribute__((target("sse4.2"))) static uint32_t take_words(uint32_t crc, struct floe_span *rest)
{
    for (struct floe_span bytes; floe_span_take(rest, sizeof(uint64_t), &bytes);) {
        uint64_t word;
        memcpy(&word, bytes.data, sizeof word);
        crc = (uint32_t)_mm_crc32_u64(crc, word);
    }
    return crc;
}
#endif

/* The remainder of each half of a byte, by the reflected polynomial 0x82f63b78. */
static const uint32_t of_low_nibble[16] = {
    0x00000000, 0xf26b8303, 0xe13b70f7, 0x1350f3f4, 0xc79a971f, 0x35f1141c, 0x26a1e7e8, 0xd4ca64eb,
    0x8ad958cf, 0x78b2dbcc, 0x6be22838, 0x9989ab3b, 0x4d43cfd0, 0xbf284cd3, 0xac78bf27, 0x5e133c24,
};
static const uint32_t of_high_nibble[16] = {
    0x00000000, 0x105ec76f, 0x20bd8ede, 0x30e349b1, 0x417b1dbc, 0x5125dad3, 0x61c69362, 0x7198540d,
    0x82f63b78, 0x92a8fc17, 0xa24bb5a6, 0xb21572c9, 0xc38d26c4, 0xd3d3e1ab, 0xe330a81a, 0xf36e6f75,
};

uint32_t floe_crc32c(uint32_t crc, struct floe_span bytes)
{
    crc = ~crc;
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2"))
        crc = take_words(crc, &bytes);
#endif
    for (size_t i = 0; i < bytes.size; i++) {
        uint8_t byte = (uint8_t)crc ^ bytes.data[i];
        crc = (crc >> 8) ^ of_low_nibble[byte & 15] ^ of_high_nibble[byte >> 4];
    }
    return ~crc;
}
