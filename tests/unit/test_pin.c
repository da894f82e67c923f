#include "src/iceberg/pin.h"
#include "tests/unit/support.h"

/* Snapshots 11, 12 and 14 are main's, at seconds 1, 2 and 4; 13 is on a branch. Before
 * 14, the table gained column 2, and a partition and an order over it. */
static const char table[] =
    "{'format-version': 2, 'location': 's3://b/t', 'current-snapshot-id': 14,"
    " 'current-schema-id': 1, 'default-spec-id': 1, 'default-sort-order-id': 1,"
    " 'schemas': [{'schema-id': 0, 'fields': [{'id': 1}]},"
    "             {'schema-id': 1, 'fields': [{'id': 1}, {'id': 2}]}],"
    " 'partition-specs': [{'spec-id': 0, 'fields': []},"
    "                     {'spec-id': 1, 'fields': [{'source-id': 2}]}],"
    " 'sort-orders': [{'order-id': 1, 'fields': [{'source-id': 2}]}],"
    " 'snapshots': ["
    "  {'snapshot-id': 11, 'sequence-number': 1, 'timestamp-ms': 1000, 'schema-id': 0},"
    "  {'snapshot-id': 12, 'sequence-number': 2, 'timestamp-ms': 2000, 'schema-id': 0},"
    "  {'snapshot-id': 13, 'sequence-number': 3, 'timestamp-ms': 3000, 'schema-id': 0},"
    "  {'snapshot-id': 14, 'sequence-number': 4, 'timestamp-ms': 4000, 'schema-id': 1}],"
    " 'snapshot-log': [{'snapshot-id': 11, 'timestamp-ms': 1000},"
    "                  {'snapshot-id': 12, 'timestamp-ms': 2000},"
    "                  {'snapshot-id': 14, 'timestamp-ms': 4000}],"
    " 'statistics': [{'snapshot-id': 11}, {'snapshot-id': 14}],"
    " 'refs': {'main': {'snapshot-id': 14, 'type': 'branch'},"
    "          'side': {'snapshot-id': 13, 'type': 'branch'},"
    "          'first': {'snapshot-id': 11, 'type': 'tag'},"
    "          '2024-03-01': {'snapshot-id': 12, 'type': 'tag'}}}";

static floe_metadata *new_table(void)
{
    g_autofree char *text = g_strdelimit(g_strdup(table), "'", '"');
    floe_metadata *metadata;
    ASSERT_OK(metadata = floe_metadata_parse(floe_span_of_string(text), &error));
    return metadata;
}

static json_t *member(const floe_metadata *metadata, const char *key)
{
    return json_object_get(metadata->json, key);
}

static bool pin_at(floe_metadata *metadata, const char *at, GError **error)
{
    return floe_metadata_pin(metadata, &(struct floe_pin){FLOE_NO_OVERRIDES, .at = at}, error);
}

static floe_metadata *table_at(const char *at)
{
    floe_metadata *metadata = new_table();
    ASSERT_OK(pin_at(metadata, at, &error));
    return metadata;
}

/* The current snapshot, schema, spec and order. */
static void assert_current(const floe_metadata *metadata, const char *expected)
{
    g_assert_cmpint(json_integer_value(member(metadata, "current-snapshot-id")), ==,
                    metadata->snapshot_id);
    assert_new_string(
        g_strdup_printf("%d %d %d %d", (int)metadata->snapshot_id,
                        (int)json_integer_value(member(metadata, "current-schema-id")),
                        (int)json_integer_value(member(metadata, "default-spec-id")),
                        (int)json_integer_value(member(metadata, "default-sort-order-id"))),
        expected);
}

static void assert_current_at(const char *at, const char *expected)
{
    g_autoptr(floe_metadata) metadata = table_at(at);
    assert_current(metadata, expected);
}

static void assert_ids(const floe_metadata *metadata, const char *list, const char *expected)
{
    GString *ids = g_string_new(NULL);
    const json_t *items = member(metadata, list);
    for (size_t i = 0; i < json_array_size(items); i++)
        g_string_append_printf(ids, "%s%d", i > 0 ? " " : "",
                               (int)floe_json_integer(json_array_get(items, i), "snapshot-id", 0));
    assert_new_string(g_string_free(ids, FALSE), expected);
}

static void test_present_changes_nothing(void)
{
    const char *const points[] = {"", "main", "14", "2020-01-01"};
    g_autoptr(floe_metadata) original = new_table();
    for (size_t i = 0; i < G_N_ELEMENTS(points); i++) {
        g_autoptr(floe_metadata) metadata = table_at(points[i]);
        g_assert_true(json_equal(metadata->json, original->json));
    }
}

static void test_nothing_later_is_mentioned(void)
{
    g_autoptr(floe_metadata) metadata = table_at("12");
    assert_ids(metadata, "snapshots", "11 12");
    assert_ids(metadata, "snapshot-log", "11 12");
    assert_ids(metadata, "statistics", "11");
    const json_t *refs = member(metadata, "refs");
    g_assert_cmpint(floe_json_integer(json_object_get(refs, "main"), "snapshot-id", 0), ==, 12);
    g_assert_nonnull(json_object_get(refs, "first"));
    g_assert_null(json_object_get(refs, "side"));
}

static void test_tag_brings_its_schema_with_a_spec_and_order_that_fit(void)
{
    g_autoptr(floe_metadata) metadata = table_at("first");
    assert_current(metadata, "11 0 0 0");
    const json_t *unsorted = json_array_get(member(metadata, "sort-orders"), 1);
    g_assert_cmpint(floe_json_integer(unsorted, "order-id", -1), ==, 0);
}

static void test_branch_keeps_the_schema_and_ends_the_log(void)
{
    g_autoptr(floe_metadata) metadata = table_at("side");
    assert_current(metadata, "13 1 1 1");
    assert_ids(metadata, "snapshot-log", "11 12 13");
}

static void test_tag_may_be_named_like_a_date(void)
{
    assert_current_at("2024-03-01", "12 0 0 0");
}

static void test_time_chooses_what_was_current_then(void)
{
    assert_current_at("1970-01-01T00:00:01.999", "11 0 0 0");
    assert_current_at("1970-01-01T00:00:02", "12 0 0 0");
    assert_current_at("1970-01-01T00:00:03.5", "12 0 0 0");
}

static void test_time_follows_a_rollback(void)
{
    g_autoptr(floe_metadata) metadata = new_table();
    json_array_insert_new(member(metadata, "snapshot-log"), 2,
                          json_pack("{sisi}", "snapshot-id", 11, "timestamp-ms", 2500));
    ASSERT_OK(pin_at(metadata, "1970-01-01T00:00:03", &error));
    assert_current(metadata, "11 0 0 0");
    assert_ids(metadata, "snapshot-log", "11");
}

static void test_time_before_birth_differs_from_expired_history(void)
{
    g_autoptr(floe_metadata) metadata = new_table();
    ASSERT_FAILS(pin_at(metadata, "1970-01-01", &error), ENOMSG, "no snapshot yet");
    json_array_remove(member(metadata, "snapshots"), 0);
    ASSERT_FAILS(pin_at(metadata, "1970-01-01T00:00:01", &error), ENODATA, "no longer");
    json_array_remove(member(metadata, "snapshot-log"), 0);
    ASSERT_FAILS(pin_at(metadata, "1970-01-01T00:00:01", &error), ENODATA, "no longer");
}

static void test_unknown_point_is_named(void)
{
    g_autoptr(floe_metadata) metadata = new_table();
    ASSERT_FAILS(pin_at(metadata, "99", &error), ENODATA, "99");
    ASSERT_FAILS(pin_at(metadata, "nightly", &error), ENODATA, "nightly");
}

static void test_overrides_choose_each_id_by_itself(void)
{
    g_autoptr(floe_metadata) metadata = new_table();
    struct floe_pin pin = {FLOE_NO_OVERRIDES, .at = ""};
    pin.overrides.snapshot_id = 12;
    pin.overrides.spec_id = 0;
    ASSERT_OK(floe_metadata_pin(metadata, &pin, &error));
    assert_current(metadata, "12 1 0 1");

    pin.overrides.snapshot_id = FLOE_NO_SNAPSHOT;
    ASSERT_OK(floe_metadata_pin(metadata, &pin, &error));
    assert_ids(metadata, "snapshots", "");
    g_assert_cmpuint(json_object_size(member(metadata, "refs")), ==, 0);
}

static void test_override_that_the_file_lacks_is_damage(void)
{
    g_autoptr(floe_metadata) metadata = new_table();
    struct floe_pin pin = {FLOE_NO_OVERRIDES, .at = ""};
    pin.overrides.schema_id = 7;
    ASSERT_FAILS(floe_metadata_pin(metadata, &pin, &error), EBADMSG, "schema-id 7");
    pin.overrides.snapshot_id = 99;
    ASSERT_FAILS(floe_metadata_pin(metadata, &pin, &error), EBADMSG, "snapshot 99");
}

static void test_format_one_copies_follow(void)
{
    g_autoptr(floe_metadata) metadata = new_table();
    json_object_set_new(metadata->json, "schema", json_object());
    json_object_set_new(metadata->json, "partition-spec", json_pack("[{}]"));
    ASSERT_OK(pin_at(metadata, "11", &error));
    g_assert_cmpint(floe_json_integer(member(metadata, "schema"), "schema-id", -1), ==, 0);
    g_assert_true(json_is_array(member(metadata, "partition-spec")));
    g_assert_cmpuint(json_array_size(member(metadata, "partition-spec")), ==, 0);
}

/* 11, then 12, which was rolled back at second 2.5, and then 13 and 14 on top of 11. */
static floe_metadata *rolled_back_table(void)
{
    floe_metadata *metadata = new_table();
    const int parents[] = {-1, 11, 11, 13};
    for (size_t i = 0; i < G_N_ELEMENTS(parents); i++)
        json_object_set_new(json_array_get(member(metadata, "snapshots"), i), "parent-snapshot-id",
                            json_integer(parents[i]));
    json_t *log = member(metadata, "snapshot-log");
    json_array_insert_new(log, 2, json_pack("{sisi}", "snapshot-id", 11, "timestamp-ms", 2500));
    json_array_insert_new(log, 3, json_pack("{sisi}", "snapshot-id", 13, "timestamp-ms", 3000));
    json_object_del(member(metadata, "refs"), "2024-03-01");
    json_object_set_new(json_object_get(member(metadata, "refs"), "main"), "min-snapshots-to-keep",
                        json_integer(9));
    return metadata;
}

static int64_t snapshots_to_keep(const floe_metadata *metadata)
{
    return floe_json_integer(json_object_get(member(metadata, "refs"), "main"),
                             "min-snapshots-to-keep", 0);
}

static void test_rolled_back_snapshot_is_left_out(void)
{
    const char *const cases[][3] = {{"13", "11 13", "11 13"}, {"14", "11 13 14", "11 13 14"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(floe_metadata) metadata = rolled_back_table();
        ASSERT_OK(pin_at(metadata, cases[i][0], &error));
        assert_ids(metadata, "snapshots", cases[i][1]);
        assert_ids(metadata, "snapshot-log", cases[i][2]);
        g_assert_cmpint(snapshots_to_keep(metadata), ==, 9);
    }
}

static void test_rolled_back_snapshot_stays_for_its_tag(void)
{
    g_autoptr(floe_metadata) metadata = rolled_back_table();
    json_object_set_new(member(metadata, "refs"), "bad", json_pack("{si}", "snapshot-id", 12));
    ASSERT_OK(pin_at(metadata, "13", &error));
    assert_ids(metadata, "snapshots", "11 12 13");
    g_assert_null(metadata->dropped_refs);
}

static void test_current_history_keeps_the_retention_and_notes_the_refs(void)
{
    g_autoptr(floe_metadata) metadata = rolled_back_table();
    floe_metadata_keep_current(metadata);
    assert_ids(metadata, "snapshots", "14");
    g_assert_cmpint(snapshots_to_keep(metadata), ==, 9);
    g_assert_cmpuint(json_object_size(metadata->dropped_refs), ==, 2);
    g_assert_nonnull(json_object_get(metadata->dropped_refs, "first"));
}

static void test_version_of_cache_format_one_is_cut_as_it_was(void)
{
    g_autoptr(floe_metadata) metadata = rolled_back_table();
    struct floe_pin pin = {FLOE_NO_OVERRIDES, .at = "13", .is_format_1 = true};
    ASSERT_OK(floe_metadata_pin(metadata, &pin, &error));
    assert_ids(metadata, "snapshots", "11 12 13");
    assert_ids(metadata, "snapshot-log", "11 12 11 13");
    assert_new_string(floe_json_format(member(metadata, "refs")),
                      "{\"side\":{\"snapshot-id\":13,\"type\":\"branch\"},"
                      "\"first\":{\"snapshot-id\":11,\"type\":\"tag\"},"
                      "\"main\":{\"snapshot-id\":13,\"type\":\"branch\"}}");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("pin", present_changes_nothing);
    ADD_TEST("pin", nothing_later_is_mentioned);
    ADD_TEST("pin", tag_brings_its_schema_with_a_spec_and_order_that_fit);
    ADD_TEST("pin", branch_keeps_the_schema_and_ends_the_log);
    ADD_TEST("pin", tag_may_be_named_like_a_date);
    ADD_TEST("pin", time_chooses_what_was_current_then);
    ADD_TEST("pin", time_follows_a_rollback);
    ADD_TEST("pin", time_before_birth_differs_from_expired_history);
    ADD_TEST("pin", unknown_point_is_named);
    ADD_TEST("pin", overrides_choose_each_id_by_itself);
    ADD_TEST("pin", override_that_the_file_lacks_is_damage);
    ADD_TEST("pin", format_one_copies_follow);
    ADD_TEST("pin", rolled_back_snapshot_is_left_out);
    ADD_TEST("pin", rolled_back_snapshot_stays_for_its_tag);
    ADD_TEST("pin", current_history_keeps_the_retention_and_notes_the_refs);
    ADD_TEST("pin", version_of_cache_format_one_is_cut_as_it_was);
    return g_test_run();
}
