#include "src/base/uri.h"
#include "tests/unit/support.h"

static void test_each_place_has_one_spelling(void)
{
    static const char *const cases[][2] = {
        {"s3a://b/k", "s3://b/k"},
        {"S3N://B/K", "s3://B/K"},
        {"s3://b//k%20/../", "s3://b//k%20/../"},
        {"file:/a", "/a"},
        {"file:///a", "/a"},
        {"file://localhost/a", "/a"},
        {"file://host/a", "file://host/a"},
        {"gs://b/k", "gs://b/k"},
        {"././a/./b", "a/./b"},
        {".//a", ".//a"},
        {"", ""},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_new_string(floe_uri_canonical(cases[i][0]), cases[i][1]);
        assert_new_string(floe_uri_canonical(cases[i][1]), cases[i][1]);
    }
}

static void test_relative_path_never_becomes_a_uri(void)
{
    const char *const paths[] = {"./s3://b/k", "./s3a://b/k", "././file:/a"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        g_autofree char *once = floe_uri_canonical(paths[i]);
        g_assert_cmpuint(floe_uri_scheme_length(once), ==, 0);
        assert_new_string(floe_uri_canonical(once), once);
    }
}

static void test_folder_has_no_trailing_slash(void)
{
    assert_new_string(floe_uri_folder("s3a://b/t//"), "s3://b/t");
    assert_new_string(floe_uri_folder("file:///"), "");
}

static void test_scheme_needs_a_letter_and_two_slashes(void)
{
    g_assert_cmpuint(floe_uri_scheme_length("rest+https://h"), ==, 10);
    const char *const none[] = {"", "s3", "s3:/b", "3s://b", "://b", "/a://b", "a b://c"};
    for (size_t i = 0; i < G_N_ELEMENTS(none); i++)
        g_assert_cmpuint(floe_uri_scheme_length(none[i]), ==, 0);
}

static void test_below_takes_whole_segments(void)
{
    g_assert_cmpstr(floe_uri_below("s3://b/t/a/b", "s3://b/t"), ==, "a/b");
    g_assert_cmpstr(floe_uri_below("s3://b/t//a", "s3://b/t"), ==, "/a");
    g_assert_cmpstr(floe_uri_below("s3://b/t", "s3://b/t"), ==, "");
    g_assert_cmpstr(floe_uri_below("/a", ""), ==, "a");
    g_assert_null(floe_uri_below("s3://b/t_old/a", "s3://b/t"));
    g_assert_null(floe_uri_below("s3://b", "s3://b/t"));
}

static void test_parent_and_name_undo_join(void)
{
    assert_new_string(floe_uri_join("s3://b/t", "a"), "s3://b/t/a");
    assert_new_string(floe_uri_join("s3://b/t", ""), "s3://b/t");
    assert_new_string(floe_uri_parent("s3://b/t/a"), "s3://b/t");
    assert_new_string(floe_uri_parent("a"), "");
    g_assert_cmpstr(floe_uri_name("s3://b/t/a"), ==, "a");
    g_assert_cmpstr(floe_uri_name("a"), ==, "a");
}

static void test_only_a_whole_segment_climbs(void)
{
    g_assert_true(floe_uri_climbs("..") && floe_uri_climbs("../a"));
    g_assert_true(floe_uri_climbs("/a/..") && floe_uri_climbs("/a/../b"));
    g_assert_false(floe_uri_climbs("..a/b../.../."));
}

static void test_encoding_treats_a_path_as_bytes(void)
{
    assert_new_string(floe_uri_encode("a b+%2F=é\xff/-._~", "/"), "a%20b%2B%252F%3D%C3%A9%FF/-._~");
    assert_new_string(floe_uri_encode("a/b&c", ""), "a%2Fb%26c");
}

static void assert_spellings(const char *uri, const char *expected)
{
    g_auto(GStrv) spellings = floe_uri_spellings(uri);
    assert_new_string(g_strjoinv(" ", spellings), expected);
}

static void test_cloud_spellings_lead_to_one(void)
{
    static const char all[] = "abfss://c@a.dfs.x/P.dfs.@ abfs://c@a.dfs.x/P.dfs.@ "
                              "wasbs://c@a.blob.x/P.dfs.@ wasb://c@a.blob.x/P.dfs.@";
    assert_spellings("abfss://c@a.dfs.x/P.dfs.@", all);
    assert_spellings("WASB://c@A.Blob.X/P.dfs.@", all);
    assert_spellings("abfs://c/a@b", "abfss://c/a@b abfs://c/a@b wasbs://c/a@b wasb://c/a@b");
    assert_spellings("GCS://b/T", "gs://b/T gcs://b/T");
    assert_spellings("s3://b/t", "s3://b/t");
}

/* Caches hold these, as the names of files and as the keys of objects. */
static void test_recorded_cloud_paths_keep_their_spelling(void)
{
    assert_new_string(floe_uri_canonical("wasbs://c@a.blob.x/t"), "wasbs://c@a.blob.x/t");
    assert_new_string(floe_uri_canonical("gcs://b/t"), "gcs://b/t");
}

static void test_another_account_or_host_is_another_store(void)
{
    g_assert_true(floe_uri_same_store("s3://a/t", "s3://b/u"));
    g_assert_true(floe_uri_same_store("gs://a/t", "gcs://b/u"));
    g_assert_true(floe_uri_same_store("abfss://c@a.dfs.x/t", "wasb://d@a.blob.x/u"));
    g_assert_true(floe_uri_same_store("webhdfs://h:1/t", "webhdfs://h:1"));
    static const char *const others[] = {"abfss://c@b.dfs.x/t",   "abfss://c@a.dfs.x.y/t",
                                         "abfss://c@a.dfs.x@y/t", "abfss://c/@a.dfs.x",
                                         "gs://c@a.dfs.x/t",      "/c@a.dfs.x/t"};
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        g_assert_false(floe_uri_same_store("abfss://c@a.dfs.x/t", others[i]));
    g_assert_false(floe_uri_same_store("webhdfs://h:1/t", "webhdfs://h:12/t"));
    g_assert_false(floe_uri_same_store("s3://a/t", "gs://a/t"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("uri", each_place_has_one_spelling);
    ADD_TEST("uri", relative_path_never_becomes_a_uri);
    ADD_TEST("uri", folder_has_no_trailing_slash);
    ADD_TEST("uri", scheme_needs_a_letter_and_two_slashes);
    ADD_TEST("uri", below_takes_whole_segments);
    ADD_TEST("uri", parent_and_name_undo_join);
    ADD_TEST("uri", only_a_whole_segment_climbs);
    ADD_TEST("uri", encoding_treats_a_path_as_bytes);
    ADD_TEST("uri", cloud_spellings_lead_to_one);
    ADD_TEST("uri", recorded_cloud_paths_keep_their_spelling);
    ADD_TEST("uri", another_account_or_host_is_another_store);
    return g_test_run();
}
