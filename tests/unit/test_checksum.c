#include "src/store/checksum.h"
#include "tests/unit/support.h"

static struct floe_checksum checksum_of(enum floe_checksum_kind kind, struct floe_span bytes,
                                        size_t step)
{
    g_autoptr(floe_hasher) hasher = floe_hasher_new(kind);
    for (struct floe_span part;
         bytes.size > 0 && floe_span_take(&bytes, MIN(step, bytes.size), &part);)
        floe_hasher_add(hasher, part);
    return floe_hasher_finish(hasher);
}

static void test_each_kind_gives_its_check_value(void)
{
    static const char *const values[] = {
        [FLOE_CHECKSUM_CRC32] = "y/Q5Jg==",
        [FLOE_CHECKSUM_CRC32C] = "4waSgw==",
        [FLOE_CHECKSUM_CRC64NVME] = "rosUhgp5mIg=",
        [FLOE_CHECKSUM_MD5] = "JfnnlDI7RTiF9RgfG2JNCw==",
        [FLOE_CHECKSUM_MD5_OF_MD5] = "WSfF1k2UpXhvkAA6om0BWQ==",
        [FLOE_CHECKSUM_SHA1] = "98O8HYCOBHMq32eZZczDTKeuNEE=",
        [FLOE_CHECKSUM_SHA256] = "FeKw08M4keuw8e9gnsQZQgwg4yDOlMZfvIwzEkSOsiU=",
    };
    for (enum floe_checksum_kind kind = FLOE_CHECKSUM_CRC32; kind < G_N_ELEMENTS(values); kind++) {
        struct floe_checksum expected = floe_checksum_of_base64(kind, values[kind]);
        struct floe_checksum found = checksum_of(kind, floe_span_of_string("123456789"), 4);
        g_assert_true(floe_checksum_equal(&found, &expected));
    }
}

static void test_text_of_another_length_is_no_checksum(void)
{
    g_assert_cmpint(floe_checksum_of_base64(FLOE_CHECKSUM_CRC64NVME, "y/Q5Jg==").kind, ==,
                    FLOE_CHECKSUM_NONE);
    g_assert_cmpint(floe_checksum_of_base64(FLOE_CHECKSUM_CRC32, NULL).kind, ==,
                    FLOE_CHECKSUM_NONE);
}

static void test_crcs_do_not_depend_on_how_the_bytes_are_split(void)
{
    g_autoptr(GByteArray) content = seeded_bytes(1, 100003);
    struct floe_span all = floe_span_of_array(content), rest = all, front = {0};
    floe_span_take(&rest, 777, &front);
    for (enum floe_checksum_kind kind = FLOE_CHECKSUM_CRC32; floe_checksum_combines(kind); kind++) {
        struct floe_checksum by_bytes = checksum_of(kind, all, 1),
                             at_once = checksum_of(kind, all, all.size);
        g_assert_true(floe_checksum_equal(&by_bytes, &at_once));
        struct floe_checksum joined = checksum_of(kind, front, 100),
                             next = checksum_of(kind, rest, 1000);
        floe_checksum_combine(&joined, &next, rest.size);
        g_assert_true(floe_checksum_equal(&joined, &at_once));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("checksum", each_kind_gives_its_check_value);
    ADD_TEST("checksum", text_of_another_length_is_no_checksum);
    ADD_TEST("checksum", crcs_do_not_depend_on_how_the_bytes_are_split);
    return g_test_run();
}
