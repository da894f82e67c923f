#include "src/iceberg/pathmap.h"
#include "tests/unit/support.h"

static char *const prefixes[] = {"s3://lake/t", "/backup/t", NULL};

/* Users' caches and engines hold these names, so none of them may ever change. */
static void test_names_are_frozen(void)
{
    static const char *const cases[][2] = {
        {"s3://lake/t", ""},
        {"s3://lake/t/", ""},
        {"s3://lake/t/data/a.parquet", "data/a.parquet"},
        {"s3a://lake/t/data/a.parquet", "data/a.parquet"},
        {"file:/backup/t/data/a.parquet", "data/a.parquet"},
        {"s3://lake/t/data/k=a b+%2F%é~/a", "data/k=a b+%2F%é~/a"},
        {"s3://lake/t/metadata/snap-1.avro", "metadata/snap-1.avro"},
        {"s3://lake/t//a/", "~/a/~"},
        {"s3://lake/t/./../...", "~./~../..."},
        {"s3://lake/t/data/at=12:30#?/a", "data/~at=12~3A30~23~3F/a"},
        {"s3://lake/t/~a~/b\n\x7f", "~~7Ea~7E/~b~0A~7F"},
        {"s3://lake/t/external/a", "~external/a"},
        {"s3://lake/t/metadata", "~metadata"},
        {"s3://lake/t/metadata/version-hint.text", "metadata/~version-hint~2Etext"},
        {"s3://lake/t/metadata/v1.metadata.json", "metadata/~v1~2Emetadata~2Ejson"},
        {"s3://lake/t/metadata/1.metadata.json.gz", "metadata/~1~2Emetadata~2Ejson~2Egz"},
        {"s3://lake/t/data/external/v1.metadata.json", "data/external/v1.metadata.json"},
        {"s3://lake/t_old/data/a", "external/s3/lake/t_old/data/a"},
        {"s3n://other/a", "external/s3/other/a"},
        {"hdfs://name:8020/a", "external/hdfs/~name~3A8020/a"},
        {"file:///srv/a", "external/file/localhost/srv/a"},
        {"file://host/srv/a", "external/file/host/srv/a"},
        {"./data/a", "external/_/data/a"},
        {"../a", "external/_/~../a"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_new_string(floe_pathmap_name(prefixes, cases[i][0]), cases[i][1]);
}

static void test_overlong_names_are_frozen(void)
{
    g_autofree char *longest = g_strnfill(255, 'a');
    assert_new_string(floe_pathmap_segment(longest), longest);

    g_autofree char *overlong = g_strdup_printf("%.248s.parquet", longest);
    g_autofree char *expected = g_strdup_printf(
        "~~x896a46b908e889bf9dd4adfc8ab9a65275f81b52229c529b1effbad6b9273ddc-%.152s.parquet",
        longest);
    assert_new_string(floe_pathmap_segment(overlong), expected);
}

static void test_catalog_name_becomes_one_segment(void)
{
    assert_new_string(floe_pathmap_segment("metadata"), "metadata");
    assert_new_string(floe_pathmap_segment("a/b"), "~a~2Fb");
    assert_new_string(floe_pathmap_segment(".."), "~..");
    assert_new_string(floe_pathmap_segment(""), "~");
}

static void test_longest_prefix_wins(void)
{
    char *const nested[] = {"/t", "/t/copy/of", "/t/copy", NULL};
    assert_new_string(floe_pathmap_name(nested, "/t/copy/of/data/a"), "data/a");
    assert_new_string(floe_pathmap_name(nested, "/t/copy/off"), "off");
}

/* Few pieces, many of them one another's escapes, so that a clash would be met. */
static char *random_path(GRand *rand)
{
    static const char *const pieces[] = {"/",
                                         "/",
                                         "/",
                                         "a",
                                         ".",
                                         "..",
                                         "~",
                                         "~7E",
                                         "~2E",
                                         "~3A",
                                         ":",
                                         "#",
                                         "?",
                                         "\n",
                                         "é",
                                         "%3A",
                                         "metadata",
                                         "external",
                                         "s3",
                                         "_",
                                         "~~x",
                                         "file",
                                         "localhost",
                                         "metadata/",
                                         "external/",
                                         "v1.metadata.json",
                                         "version-hint.text",
                                         "v1~2Emetadata~2Ejson"};
    static const char *const fillers[] = {"a", "é", ":", "日"};
    GString *path = g_string_new(NULL);
    for (guint count = 1 + random_below(rand, 4); count > 0; count--) {
        if (random_below(rand, 20) > 0) {
            g_string_append(path, RANDOM_ITEM(rand, pieces));
            continue;
        }
        const char *filler = RANDOM_ITEM(rand, fillers);
        for (size_t end = path->len + 250 + random_below(rand, 10); path->len < end;)
            g_string_append(path, filler);
    }
    return g_string_free(path, FALSE);
}

/* Calls `check` for many files, each under a random spelling. `file` is the same
 * for two of them exactly when they are one file. */
static void each_random_name(void (*check)(void *data, const char *file, const char *name),
                             void *data)
{
    static const struct {
        const char *place;
        const char *spelling;
    } starts[] = {
        {"table", "s3://lake/t/"},
        {"table", "s3a://lake/t/"},
        {"table", "/backup/t/"},
        {"table", "file:///backup/t/"},
        {"sibling", "s3://lake/t_old/"},
        {"bucket", "s3://other/"},
        {"bucket", "s3n://other/"},
        {"gcs", "gs://other/"},
        {"local", "/other/"},
        {"local", "file:/other/"},
        {"local", "file://localhost/other/"},
        {"host", "file://other/"},
        {"relative", "other/"},
        {"relative", "./other/"},
    };
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    for (int round = 0; round < 40000; round++) {
        guint start = random_below(rand, G_N_ELEMENTS(starts));
        g_autofree char *path = random_path(rand);
        g_autofree char *recorded = g_strconcat(starts[start].spelling, path, NULL);
        g_autofree char *file = g_strconcat(starts[start].place, "/", path, NULL);
        g_autofree char *name = floe_pathmap_name(prefixes, recorded);
        check(data, file, name);
    }
}

static void assert_only_partner(GHashTable *partners, const char *key, const char *partner)
{
    const char *earlier = g_hash_table_lookup(partners, key);
    if (earlier)
        g_assert_cmpstr(earlier, ==, partner);
    else
        g_hash_table_insert(partners, g_strdup(key), g_strdup(partner));
}

static void check_one_to_one(void *data, const char *file, const char *name)
{
    GHashTable **tables = data;
    assert_only_partner(tables[0], file, name);
    assert_only_partner(tables[1], name, file);
}

static void test_map_is_one_to_one_up_to_spelling(void)
{
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GHashTable) files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    each_random_name(check_one_to_one, (GHashTable *[]){names, files});
}

static void check_segments(void *data, const char *file, const char *name)
{
    g_assert_true(*name && g_utf8_validate(name, -1, NULL));
    g_assert_null(strpbrk(name, "#?:\n"));
    g_auto(GStrv) segments = g_strsplit(name, "/", -1);
    for (char **segment = segments; *segment; segment++) {
        g_assert_false(g_strv_contains((const char *const[]){"", ".", "..", NULL}, *segment));
        g_assert_cmpuint(strlen(*segment), <=, 255);
    }
}

static void test_names_stay_inside_the_table_in_usable_segments(void)
{
    each_random_name(check_segments, NULL);
}

static void check_not_ours(void *data, const char *file, const char *name)
{
    g_auto(GStrv) segments = g_strsplit(name, "/", -1);
    g_assert_cmpint(g_str_equal(segments[0], "external"), !=, g_str_has_prefix(file, "table/"));
    if (!g_str_equal(segments[0], "metadata"))
        return;
    g_assert(segments[1]);
    g_assert_cmpstr(segments[1], !=, "version-hint.text");
    g_assert_null(strstr(segments[1], ".metadata.json"));
}

static void test_our_own_names_are_never_taken(void)
{
    each_random_name(check_not_ours, NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("pathmap", names_are_frozen);
    ADD_TEST("pathmap", overlong_names_are_frozen);
    ADD_TEST("pathmap", catalog_name_becomes_one_segment);
    ADD_TEST("pathmap", longest_prefix_wins);
    ADD_TEST("pathmap", map_is_one_to_one_up_to_spelling);
    ADD_TEST("pathmap", names_stay_inside_the_table_in_usable_segments);
    ADD_TEST("pathmap", our_own_names_are_never_taken);
    return g_test_run();
}
