#include "src/catalog/filter.h"
#include "tests/unit/support.h"

/* Globs are separated by spaces. */
static bool wants(const char *include, const char *exclude, bool has_ref_folders, const char *path)
{
    g_auto(GStrv) included = g_strsplit(include, " ", -1);
    g_auto(GStrv) excluded = g_strsplit(exclude, " ", -1);
    return floe_filter_wants(&(struct floe_filter){included, excluded, has_ref_folders}, path);
}

static bool matches(const char *glob, const char *path)
{
    bool is_included = wants(glob, "", false, path);
    g_assert_cmpint(wants("", glob, false, path), !=, is_included);
    return is_included;
}

static void test_path_may_be_spelled_with_dots_or_slashes(void)
{
    g_assert_true(matches("db/t", "db/t"));
    g_assert_true(matches("db.t", "db/t"));
    g_assert_true(matches("db.*", "db/t"));
    g_assert_true(matches("*/t?", "a/b/t1"));
    g_assert_false(matches("db/t", "db.t"));
    g_assert_false(matches("t", "db/t"));
    g_assert_false(matches("DB.t", "db/t"));
}

static void test_namespace_takes_in_what_is_below_it(void)
{
    g_assert_true(matches("a", "a/b/t"));
    g_assert_true(matches("a.b", "a/b/t"));
    g_assert_true(matches("a/b", "a/b/t"));
    g_assert_false(matches("a", "ab/t"));
    g_assert_false(matches("db.t", "db/t.old"));
}

static void test_exclude_wins(void)
{
    g_assert_true(wants("", "", false, "db/t"));
    g_assert_true(wants("logs db", "*.tmp", false, "db/t"));
    g_assert_false(wants("logs db.tmp", "x *.tmp", false, "db/tmp"));
}

static void test_reference_may_be_left_out(void)
{
    g_assert_true(wants("db.t", "", true, "main/db/t"));
    g_assert_true(wants("main/db", "", true, "main/db/t"));
    g_assert_false(wants("dev/db", "", true, "main/db/t"));
    g_assert_false(wants("db.t", "", false, "main/db/t"));
}

static void test_single_table_is_always_wanted(void)
{
    g_assert_true(wants("other", "*", false, ""));
}

static void test_only_an_include_names_a_table(void)
{
    char *none[] = {NULL}, *db[] = {"db", NULL};
    g_assert_false(floe_filter_names(&(struct floe_filter){none, none, false}, "db/t"));
    g_assert_true(floe_filter_names(&(struct floe_filter){db, none, false}, "db/t"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("filter", path_may_be_spelled_with_dots_or_slashes);
    ADD_TEST("filter", namespace_takes_in_what_is_below_it);
    ADD_TEST("filter", exclude_wins);
    ADD_TEST("filter", reference_may_be_left_out);
    ADD_TEST("filter", single_table_is_always_wanted);
    ADD_TEST("filter", only_an_include_names_a_table);
    return g_test_run();
}
