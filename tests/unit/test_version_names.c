#include "src/catalog/version_names.h"
#include "tests/unit/support.h"

#define UUID "12345678-aaaa-4bbb-8ccc-0123456789ab"
#define JSON ".metadata.json"

/* `names` are separated by spaces, and each is its own tag. */
static floe_candidates *folder_of(const char *names, bool reversed)
{
    g_auto(GStrv) list = g_strsplit(names, " ", -1);
    floe_candidates *candidates = floe_candidates_new();
    for (guint i = 0, count = g_strv_length(list); i < count; i++) {
        const char *name = list[reversed ? count - 1 - i : i];
        floe_candidates_add(candidates, name, name, 0);
    }
    return candidates;
}

static void assert_chooses(const char *names, struct floe_span hint, const char *expected)
{
    for (int reversed = 0; reversed < 2; reversed++) {
        g_autoptr(floe_candidates) candidates = folder_of(names, reversed);
        const struct floe_candidate *chosen;
        ASSERT_OK(chosen = floe_candidates_choose(candidates, hint, &error));
        g_assert_cmpstr(chosen->name, ==, expected);
        g_assert_cmpstr(chosen->tag, ==, expected);
    }
}

static void assert_cannot_choose(const char *names, struct floe_span hint, const char *words)
{
    for (int reversed = 0; reversed < 2; reversed++) {
        g_autoptr(floe_candidates) candidates = folder_of(names, reversed);
        ASSERT_FAILS(floe_candidates_choose(candidates, hint, &error), ENOTUNIQ, words);
    }
}

static void test_versions_compare_as_numbers(void)
{
    assert_chooses("v9" JSON " v10" JSON " v2" JSON, BYTES(""), "v10" JSON);
    assert_chooses("99999-" UUID JSON " 100000-" UUID JSON, BYTES(""), "100000-" UUID JSON);
    assert_chooses("v2" JSON " 00003-" UUID JSON, BYTES(""), "00003-" UUID JSON);
    assert_chooses("00000-" UUID JSON, BYTES(""), "00000-" UUID JSON);
}

static void test_both_gzip_namings_count(void)
{
    assert_chooses("v1" JSON " v2.gz" JSON, BYTES(""), "v2.gz" JSON);
    assert_chooses("v1" JSON " v2" JSON ".gz", BYTES(""), "v2" JSON ".gz");
}

static void test_other_files_are_no_candidates(void)
{
    g_autoptr(floe_candidates) candidates = folder_of(
        "snap-1.avro version-hint.text .v1" JSON ".crc .v2" JSON " v3" JSON ".tmp", false);
    g_assert_false(floe_candidates_exist(candidates));
    g_assert_false(floe_is_metadata_name("metadata.json"));
}

static void test_stale_or_broken_hint_is_overruled(void)
{
    const struct floe_span hints[] = {BYTES("1"),  BYTES("v1\n"),  BYTES("7"),
                                      BYTES("\n"), BYTES("v1\0x"), {0}};
    for (size_t i = 0; i < G_N_ELEMENTS(hints); i++)
        assert_chooses("v1" JSON " v2" JSON, hints[i], "v2" JSON);
}

static void test_commit_under_way_is_not_a_version(void)
{
    assert_chooses("v1" JSON " " UUID JSON, BYTES("1"), "v1" JSON);
    assert_chooses("v1" JSON " v99999999999999999999" JSON, BYTES(""), "v1" JSON);
    assert_cannot_choose(UUID JSON, BYTES(""), UUID JSON " has no version number");
}

static void test_hint_settles_a_tie_however_it_is_spelled(void)
{
    const char *const hints[] = {"00002-b",
                                 "00002-b\n",
                                 "00002-b\r\n",
                                 ("\xef\xbb\xbf"
                                  "00002-b"),
                                 ("00002-b" JSON),
                                 ("s3://b/t/metadata/00002-b" JSON)};
    for (size_t i = 0; i < G_N_ELEMENTS(hints); i++)
        assert_chooses("00002-a" JSON " 00002-b" JSON, floe_span_of_string(hints[i]),
                       "00002-b" JSON);
}

static void test_hint_may_name_an_unnumbered_file(void)
{
    assert_chooses("v1" JSON " " UUID JSON, BYTES(UUID), UUID JSON);
}

static void test_unsettled_tie_names_both_files_and_the_cure(void)
{
    const char *names = "00001-a" JSON " 00002-a" JSON " 00002-b" JSON;
    assert_cannot_choose(names, BYTES("2"), "00002-a" JSON " and 00002-b" JSON);
    assert_cannot_choose(names, BYTES("00001-a"), "catalog");
    assert_cannot_choose("v2" JSON " v2.gz" JSON, BYTES("v2"), "v2.gz" JSON " and v2" JSON);
}

static bool needs_hint(const char *names)
{
    g_autoptr(floe_candidates) candidates = folder_of(names, false);
    return floe_candidates_need_hint(candidates);
}

static void test_hint_is_read_only_when_it_could_matter(void)
{
    g_assert_false(needs_hint("version-hint.text 1-a" JSON " 1-b" JSON " v2" JSON));
    g_assert_false(needs_hint("1-a" JSON " 1-b" JSON));
    g_assert_true(needs_hint("version-hint.text 1-a" JSON " 1-b" JSON));
    g_assert_true(needs_hint("version-hint.text v1" JSON " " UUID JSON));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("version_names", versions_compare_as_numbers);
    ADD_TEST("version_names", both_gzip_namings_count);
    ADD_TEST("version_names", other_files_are_no_candidates);
    ADD_TEST("version_names", stale_or_broken_hint_is_overruled);
    ADD_TEST("version_names", commit_under_way_is_not_a_version);
    ADD_TEST("version_names", hint_settles_a_tie_however_it_is_spelled);
    ADD_TEST("version_names", hint_may_name_an_unnumbered_file);
    ADD_TEST("version_names", unsettled_tie_names_both_files_and_the_cure);
    ADD_TEST("version_names", hint_is_read_only_when_it_could_matter);
    return g_test_run();
}
