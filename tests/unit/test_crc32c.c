#include "src/format/crc32c.h"

static void test_check_value(void)
{
    g_assert_cmphex(floe_crc32c(0, floe_span_of_string("123456789")), ==, 0xe3069283);
    g_assert_cmphex(floe_crc32c(0, (struct floe_span){0}), ==, 0);
}

/* Single bytes take the tables, and longer runs the processor's instruction. */
static void test_pieces_agree_with_the_whole(void)
{
    uint8_t bytes[4099];
    uint32_t crc = 0;
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = (uint8_t)(i * 31 + i / 256);
        crc = floe_crc32c(crc, (struct floe_span){bytes + i, 1});
    }
    g_assert_cmphex(crc, ==, floe_crc32c(0, (struct floe_span){bytes, sizeof bytes}));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/crc32c/check-value", test_check_value);
    g_test_add_func("/crc32c/pieces-agree-with-the-whole", test_pieces_agree_with_the_whole);
    return g_test_run();
}
