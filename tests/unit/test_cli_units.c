#include "src/cli/term/units.h"
#include "tests/unit/support.h"

#define ASSERT_WORDS(call, expected)                                                               \
    do {                                                                                           \
        struct floe_words words = (call);                                                          \
        g_assert_cmpstr(words.text, ==, expected);                                                 \
    } while (0)

static int64_t duration_of(const char *text)
{
    int64_t duration_ms;
    return floe_duration_parse(text, &duration_ms) ? duration_ms : -1;
}

static void test_durations_take_units_and_add_up(void)
{
    g_assert_cmpint(duration_of("500ms"), ==, 500);
    g_assert_cmpint(duration_of("1.001s"), ==, 1001);
    g_assert_cmpint(duration_of("2m"), ==, 120000);
    g_assert_cmpint(duration_of(" 2 MIN "), ==, 120000);
    g_assert_cmpint(duration_of("1h30m"), ==, 5400000);
    g_assert_cmpint(duration_of("7d"), ==, 604800000);
    g_assert_cmpint(duration_of("1 hour 30 minutes"), ==, 5400000);
    g_assert_cmpint(duration_of("90 secs"), ==, 90000);
}

static void test_bare_number_is_seconds(void)
{
    g_assert_cmpint(duration_of("0"), ==, 0);
    g_assert_cmpint(duration_of("2.5"), ==, 2500);
}

static void test_malformed_durations_are_refused(void)
{
    const char *const texts[] = {"",    " ",   "s",   "-1s", "1h30", "1.2.3s",
                                 "1e3", "inf", "5 5", ".",   "1w",   "0x10"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_assert_cmpint(duration_of(texts[i]), ==, -1);
}

static void test_huge_duration_is_capped_with_space_to_add(void)
{
    g_autofree char *nines = g_strnfill(400, '9');
    g_assert_cmpint(duration_of(nines), >, duration_of("36500d"));
    g_assert_cmpint(duration_of(nines), <, INT64_MAX / 4);
}

static int64_t size_of(const char *text)
{
    uint64_t bytes;
    return floe_size_parse(text, &bytes) ? (int64_t)bytes : -1;
}

static void test_sizes_are_binary_unless_they_end_in_a_plain_b(void)
{
    g_assert_cmpint(size_of("4096"), ==, 4096);
    g_assert_cmpint(size_of("7 B"), ==, 7);
    g_assert_cmpint(size_of("2k"), ==, 2048);
    g_assert_cmpint(size_of("2kB"), ==, 2000);
    g_assert_cmpint(size_of("3Mi"), ==, 3145728);
    g_assert_cmpint(size_of("10G"), ==, 10737418240);
    g_assert_cmpint(size_of(" 10 GiB "), ==, 10737418240);
    g_assert_cmpint(size_of("1.5T"), ==, 1649267441664);
    g_assert_cmpint(size_of("1.1 pb"), ==, 1100000000000000);
}

static void test_malformed_sizes_are_refused(void)
{
    const char *const texts[] = {"",   " ",     "G",    "-1G",  "1G5",    "1.2.3M", "1e3",
                                 "1X", "1 G B", "1GBB", "0x10", "10Mbit", "1iB",    "1M/s"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_assert_cmpint(size_of(texts[i]), ==, -1);
}

static void test_huge_size_is_capped_with_space_to_add(void)
{
    g_autofree char *nines = g_strnfill(400, '9');
    g_assert_cmpint(size_of(nines), >, size_of("500P"));
    g_assert_cmpint(size_of(nines), <, INT64_MAX / 4);
}

static void test_rate_is_a_size_per_second(void)
{
    uint64_t rate;
    g_assert_true(floe_rate_parse("50MB/s", &rate));
    g_assert_cmpuint(rate, ==, 50000000);
    g_assert_true(floe_rate_parse("1M", &rate));
    g_assert_cmpuint(rate, ==, 1048576);
    g_assert_false(floe_rate_parse("/s", &rate));
    g_assert_false(floe_rate_parse("1M/h", &rate));
}

static void test_duration_words_change_unit_at_two(void)
{
    ASSERT_WORDS(floe_duration_words(0), "0s");
    ASSERT_WORDS(floe_duration_words(119), "119s");
    ASSERT_WORDS(floe_duration_words(120), "2m");
    ASSERT_WORDS(floe_duration_words(7200), "2h");
    ASSERT_WORDS(floe_duration_words(172800), "2d");
}

static void test_only_one_is_singular(void)
{
    ASSERT_WORDS(floe_count_words(0, "file"), "0 files");
    ASSERT_WORDS(floe_count_words(1, "file"), "1 file");
    ASSERT_WORDS(floe_count_words(UINT64_MAX, "version"), "18446744073709551615 versions");
}

static void test_sizes_never_round_up_to_four_digits(void)
{
    ASSERT_WORDS(floe_size_words(999), "999 B");
    ASSERT_WORDS(floe_size_words(1000), "1.0 kB");
    ASSERT_WORDS(floe_size_words(999949), "999.9 kB");
    ASSERT_WORDS(floe_size_words(999951), "1.0 MB");
    ASSERT_WORDS(floe_size_words(UINT64_MAX), "18.4 EB");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("cli_units", durations_take_units_and_add_up);
    ADD_TEST("cli_units", bare_number_is_seconds);
    ADD_TEST("cli_units", malformed_durations_are_refused);
    ADD_TEST("cli_units", huge_duration_is_capped_with_space_to_add);
    ADD_TEST("cli_units", sizes_are_binary_unless_they_end_in_a_plain_b);
    ADD_TEST("cli_units", malformed_sizes_are_refused);
    ADD_TEST("cli_units", huge_size_is_capped_with_space_to_add);
    ADD_TEST("cli_units", rate_is_a_size_per_second);
    ADD_TEST("cli_units", duration_words_change_unit_at_two);
    ADD_TEST("cli_units", only_one_is_singular);
    ADD_TEST("cli_units", sizes_never_round_up_to_four_digits);
    return g_test_run();
}
