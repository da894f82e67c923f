#include "src/format/parquet/thrift.h"

#define BYTES(text) ((struct floe_span){(const uint8_t *)(text), sizeof(text) - 1})

/* Skips every field; true if the bytes are exactly one struct. */
static bool skips_cleanly(struct floe_span bytes)
{
    struct floe_thrift_reader in = floe_thrift_read(bytes);
    for (struct floe_thrift_cursor field = {0}; floe_thrift_next_field(&in, &field);)
        continue;
    return !in.damaged && in.rest.size == 0;
}

static void test_writer_uses_short_and_long_headers(void)
{
    g_autoptr(GByteArray) out = g_byte_array_new();
    struct floe_thrift_writer writer = floe_thrift_begin(out);
    floe_thrift_put_i32(&writer, 1, -2);
    floe_thrift_put_bool(&writer, 16, true);
    floe_thrift_put_binary(&writer, 32, BYTES("x"));
    floe_thrift_put_list(&writer, 2, FLOE_THRIFT_I32, 1);
    floe_thrift_append_i32(out, 64);
    floe_thrift_end(&writer);
    struct floe_span expected = BYTES("\x15\x03\xf1\x08\x40\x01x\x09\x04\x15\x80\x01\x00");
    g_assert_cmpmem(out->data, out->len, expected.data, expected.size);
}

static void test_values_round_trip(void)
{
    g_autoptr(GByteArray) out = g_byte_array_new();
    struct floe_thrift_writer writer = floe_thrift_begin(out);
    floe_thrift_put_i64(&writer, 1, INT64_MIN);
    floe_thrift_put_bool(&writer, 2, false);
    floe_thrift_put_list(&writer, 300, FLOE_THRIFT_I32, 15);
    for (int i = 0; i < 15; i++)
        floe_thrift_append_i32(out, INT32_MAX - i);
    floe_thrift_end(&writer);

    struct floe_thrift_reader in = floe_thrift_read(floe_span_of_array(out));
    struct floe_thrift_cursor field = {0}, list = {0};
    g_assert_true(floe_thrift_next_field(&in, &field) && floe_thrift_take_i64(&in) == INT64_MIN);
    g_assert_true(floe_thrift_next_field(&in, &field) && !floe_thrift_take_bool(&in));
    g_assert_true(floe_thrift_next_field(&in, &field) && field.id == 300);
    int count = 0;
    for (; floe_thrift_next_element(&in, &list); count++)
        g_assert_cmpint(floe_thrift_take_i32(&in), ==, INT32_MAX - count);
    g_assert_cmpint(count, ==, 15);
    g_assert_false(floe_thrift_next_field(&in, &field) || in.damaged);
}

static void test_every_type_is_skipped_and_no_prefix_passes(void)
{
    struct floe_span bytes = BYTES("\x11\x12\x13\xff\x14\x02\x15\x02\x16\x80\x01"
                                   "\x17--------\x18\x02hi\x1d----------------"
                                   "\x19\x31\x01\x02\x00" /* a list of booleans */
                                   "\x1a\x1c\x15\x02\x00" /* a set of structs */
                                   "\x1b\x00"             /* an empty map */
                                   "\x1b\x01\x82\x01k\x01\x00");
    g_assert_true(skips_cleanly(bytes));
    while (bytes.size-- > 0)
        g_assert_false(skips_cleanly(bytes));
}

static void test_wrong_type_or_range_is_damage(void)
{
    const struct floe_span inputs[] = {BYTES("\x18\x00\x00"),
                                       BYTES("\x16\x80\x80\x80\x80\x10\x00")};
    for (size_t i = 0; i < G_N_ELEMENTS(inputs); i++) {
        struct floe_thrift_reader in = floe_thrift_read(inputs[i]);
        struct floe_thrift_cursor field = {0};
        g_assert_true(floe_thrift_next_field(&in, &field));
        g_assert_cmpint(floe_thrift_take_i32(&in), ==, 0);
        g_assert_true(in.damaged);
        g_assert_false(floe_thrift_next_field(&in, &field));
    }
}

static void test_huge_counts_end_with_the_input(void)
{
    g_assert_false(skips_cleanly(BYTES("\x19\xf1\xff\xff\xff\xff\xff\xff\xff\x7f\x00")));
    g_assert_false(skips_cleanly(BYTES("\x19\xf0\xff\xff\xff\xff\xff\xff\xff\x7f\x00")));
    g_assert_false(skips_cleanly(BYTES("\x1b\xff\xff\xff\xff\xff\xff\xff\x7f\x11\x00")));
}

static bool skips_nested_structs(size_t depth)
{
    g_autofree uint8_t *bytes = g_malloc0(2 * depth + 1);
    memset(bytes, 0x10 | FLOE_THRIFT_STRUCT, depth);
    return skips_cleanly((struct floe_span){bytes, 2 * depth + 1});
}

static void test_nesting_is_bounded(void)
{
    g_assert_true(skips_nested_structs(FLOE_THRIFT_MAX_DEPTH));
    g_assert_false(skips_nested_structs(1000000));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/thrift/writer_uses_short_and_long_headers",
                    test_writer_uses_short_and_long_headers);
    g_test_add_func("/thrift/values_round_trip", test_values_round_trip);
    g_test_add_func("/thrift/every_type_is_skipped_and_no_prefix_passes",
                    test_every_type_is_skipped_and_no_prefix_passes);
    g_test_add_func("/thrift/wrong_type_or_range_is_damage", test_wrong_type_or_range_is_damage);
    g_test_add_func("/thrift/huge_counts_end_with_the_input", test_huge_counts_end_with_the_input);
    g_test_add_func("/thrift/nesting_is_bounded", test_nesting_is_bounded);
    return g_test_run();
}
