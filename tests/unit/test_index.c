#include "cache/index.h"
#include "tests/unit/support.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_index, floe_index_close)

static floe_index *open_index(const char *path)
{
    floe_index *index;
    ASSERT_OK(index = floe_index_open(path, &error));
    return index;
}

static floe_index *new_index(void)
{
    g_autofree char *path = scratch_path("index");
    return open_index(path);
}

static void commit_number(floe_index *index, struct floe_key key, uint64_t number)
{
    g_autoptr(floe_txn) txn = floe_index_write(index);
    floe_txn_put_number(txn, key, number);
    ASSERT_OK(floe_txn_commit(txn, &error));
}

static uint64_t read_number(floe_index *index, struct floe_key key)
{
    g_autoptr(floe_txn) txn = floe_index_read(index);
    uint64_t number = floe_txn_get_number(txn, key);
    ASSERT_OK(floe_txn_check(txn, &error));
    return number;
}

static void test_only_commits_survive_reopening(void)
{
    g_autofree char *path = scratch_path("index");
    g_autoptr(floe_index) index = open_index(path);
    commit_number(index, floe_key_of('a'), UINT64_MAX);
    floe_txn *dropped = floe_index_write(index);
    floe_txn_delete(dropped, floe_key_of('a'));
    floe_txn_put_number(dropped, floe_key_of('b'), 2);
    floe_txn_free(dropped);

    floe_index_close(index);
    index = open_index(path);
    g_assert_cmpuint(read_number(index, floe_key_of('a')), ==, UINT64_MAX);
    g_assert_cmpuint(read_number(index, floe_key_of('b')), ==, 0);
}

static void test_reader_keeps_its_snapshot(void)
{
    g_autoptr(floe_index) index = new_index();
    commit_number(index, floe_key_of('a'), 1);
    g_autoptr(floe_txn) reader = floe_index_read(index);
    commit_number(index, floe_key_of('a'), 2);
    g_assert_cmpuint(floe_txn_get_number(reader, floe_key_of('a')), ==, 1);
    g_assert_cmpuint(read_number(index, floe_key_of('a')), ==, 2);
}

static void test_empty_value_differs_from_absence(void)
{
    g_autoptr(floe_index) index = new_index();
    g_autoptr(floe_txn) txn = floe_index_write(index);
    struct floe_span value = BYTES("stale");
    floe_txn_put(txn, floe_key_of('a'), (struct floe_span){0});
    g_assert_true(floe_txn_get(txn, floe_key_of('a'), &value));
    g_assert_cmpuint(value.size, ==, 0);
    floe_txn_delete(txn, floe_key_of('a'));
    floe_txn_delete(txn, floe_key_of('a'));
    g_assert_false(floe_txn_get(txn, floe_key_of('a'), &value));
    ASSERT_OK(floe_txn_commit(txn, &error));
}

static void test_records_round_trip_under_the_longest_key(void)
{
    g_autoptr(floe_index) index = new_index();
    g_autoptr(floe_txn) txn = floe_index_write(index);
    struct floe_key key = floe_key_of('r');
    g_autoptr(GByteArray) name = seeded_bytes(1, sizeof key.bytes - key.size);
    floe_key_add(&key, floe_span_of_array(name));
    g_assert_null(floe_txn_get_record(txn, key, "(ts)"));
    floe_txn_put_record(txn, key, g_variant_new("(ts)", (guint64)7, "seven"));
    g_autoptr(GVariant) record = floe_txn_get_record(txn, key, "(ts)");
    ASSERT_OK(floe_txn_commit(txn, &error));
    assert_new_string(g_variant_print(record, FALSE), "(7, 'seven')");
}

static bool note_up_to_three(void *data, struct floe_span key, struct floe_span value)
{
    GString *seen = data;
    g_string_append_printf(seen, "%05u ", (unsigned)floe_key_last_number(key));
    return seen->len < 3 * strlen("00000 ");
}

static char *scan_from(floe_index *index, char tag, uint64_t number)
{
    g_autoptr(floe_txn) txn = floe_index_read(index);
    GString *seen = g_string_new(NULL);
    floe_txn_scan(txn, floe_key_of_number(tag, number), 1, note_up_to_three, seen);
    ASSERT_OK(floe_txn_check(txn, &error));
    return g_string_free(seen, FALSE);
}

static void test_scan_is_in_number_order_and_keeps_to_its_prefix(void)
{
    g_autoptr(floe_index) index = new_index();
    assert_new_string(scan_from(index, 'k', 0), "");
    const uint64_t numbers[] = {65536, 255, 1, 256};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        commit_number(index, floe_key_of_number('k', numbers[i]), 0);
    commit_number(index, floe_key_of_number('l', 9), 0);
    assert_new_string(scan_from(index, 'k', 0), "00001 00255 00256 ");
    assert_new_string(scan_from(index, 'k', 256), "00256 65536 ");
    assert_new_string(scan_from(index, 'j', 0), "");
    assert_new_string(scan_from(index, 'l', 0), "00009 ");
}

static void test_first_failure_is_remembered_and_commits_nothing(void)
{
    g_autoptr(floe_index) index = new_index();
    {
        g_autoptr(floe_txn) txn = floe_index_write(index);
        floe_txn_put_number(txn, floe_key_of('a'), 1);
        floe_txn_put_number(txn, (struct floe_key){0}, 2); /* LMDB takes no empty key */
        g_assert_cmpuint(floe_txn_get_number(txn, floe_key_of('a')), ==, 0);
        floe_txn_put_number(txn, floe_key_of('b'), 3);
        ASSERT_FAILS(floe_txn_check(txn, &error), EIO, "cache index");
        ASSERT_FAILS(floe_txn_commit(txn, &error), EIO, "cache index");
    }
    g_assert_cmpuint(read_number(index, floe_key_of('a')), ==, 0);
}

static void test_generation_grows_only_with_changes(void)
{
    g_autoptr(floe_index) index = new_index();
    uint64_t before = floe_index_generation(index);
    g_autoptr(floe_txn) idle = floe_index_write(index);
    ASSERT_OK(floe_txn_commit(idle, &error));
    g_assert_cmpuint(floe_index_generation(index), ==, before);
    commit_number(index, floe_key_of('a'), 1);
    g_assert_cmpuint(floe_index_generation(index), >, before);
}

static void test_foreign_file_is_refused(void)
{
    g_autofree char *path = scratch_path("index");
    g_autoptr(GByteArray) noise = seeded_bytes(1, 20000);
    write_file(path, floe_span_of_array(noise));
    ASSERT_FAILS(floe_index_open(path, &error), EIO, "cache index");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("index", only_commits_survive_reopening);
    ADD_TEST("index", reader_keeps_its_snapshot);
    ADD_TEST("index", empty_value_differs_from_absence);
    ADD_TEST("index", records_round_trip_under_the_longest_key);
    ADD_TEST("index", scan_is_in_number_order_and_keeps_to_its_prefix);
    ADD_TEST("index", first_failure_is_remembered_and_commits_nothing);
    ADD_TEST("index", generation_grows_only_with_changes);
    ADD_TEST("index", foreign_file_is_refused);
    return g_test_run();
}
