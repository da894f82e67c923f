#include "cache/space.h"
#include "tests/unit/object_support.h"

static void test_id_is_half_of_the_sha256(void)
{
    struct floe_object_hex hex = floe_object_id_hex(floe_object_id_of("abc"));
    g_assert_cmpstr(hex.text, ==, "ba7816bf8f01cfea414140de5dae2223");
}

static void test_reopening_keeps_blocks_and_gaps(void)
{
    g_auto(fixture) f = bound_object();
    put(&f, (struct floe_range){3 * BLOCK, 100});
    put(&f, (struct floe_range){0, BLOCK});
    reopen(&f);
    g_assert_cmpuint(recorded(&f).local_bytes, ==, BLOCK + 100);
    assert_present(&f, (struct floe_range){5, BLOCK - 5});
    assert_present(&f, (struct floe_range){3 * BLOCK, 100});
    assert_absent(&f, (struct floe_range){BLOCK - 1, 2});
    assert_first_gap(&f, WHOLE, (struct floe_range){BLOCK, 2 * BLOCK});
    ASSERT_FAILS(floe_object_map(f.object, &error), ENODATA, "not wholly");

    put(&f, WHOLE);
    reopen(&f);
    g_assert_cmpuint(recorded(&f).local_bytes, ==, SIZE);
    g_autoptr(GBytes) mapped = NULL;
    ASSERT_OK(mapped = floe_object_map(f.object, &error));
    close_cache(&f);
    assert_same_bytes(floe_span_of_bytes(mapped), floe_span_of_array(f.content));
}

static void test_scattered_blocks_survive_reopening(void)
{
    bool written[200] = {false};
    g_auto(fixture) f = unbound_object();
    g_byte_array_unref(f.content);
    f.content = seeded_bytes(2, G_N_ELEMENTS(written) * BLOCK);
    ASSERT_OK(floe_object_bind(f.object, f.content->len, "etag", &error));
    g_autoptr(GRand) rand = g_rand_new_with_seed(3);
    for (int i = 1; i <= 120; i++) {
        guint block = random_below(rand, G_N_ELEMENTS(written));
        put(&f, (struct floe_range){block * BLOCK, BLOCK});
        written[block] = true;
        if (i % 40 == 0)
            reopen(&f);
    }
    uint64_t local_bytes = 0;
    for (size_t block = 0; block < G_N_ELEMENTS(written); block++) {
        (written[block] ? assert_present
                        : assert_absent)(&f, (struct floe_range){block * BLOCK, BLOCK});
        local_bytes += written[block] * BLOCK;
    }
    g_assert_cmpuint(recorded(&f).local_bytes, ==, local_bytes);
}

static void test_partial_blocks_stay_absent(void)
{
    g_auto(fixture) f = bound_object();
    put(&f, (struct floe_range){0, 2 * BLOCK - 1});
    put(&f, (struct floe_range){3 * BLOCK, 99});
    assert_first_gap(&f, WHOLE, (struct floe_range){BLOCK, SIZE - BLOCK});
    reopen(&f);
    assert_first_gap(&f, WHOLE, (struct floe_range){BLOCK, SIZE - BLOCK});
    assert_absent(&f, (struct floe_range){BLOCK, 1});
}

static void test_nothing_is_read_or_written_past_the_end(void)
{
    g_auto(fixture) f = bound_object();
    g_autoptr(floe_writer) writer = floe_writer_new(f.object, 0);
    append(writer, floe_span_of_array(f.content));
    ASSERT_FAILS(floe_writer_append(writer, BYTES("x"), &error), ESTALE, "longer");
    assert_absent(&f, (struct floe_range){SIZE - 1, 2});
    assert_absent(&f, (struct floe_range){UINT64_MAX, 2});
}

static void test_changed_tag_or_size_is_stale(void)
{
    g_auto(fixture) f = bound_object();
    for (int round = 0; round < 2; round++, reopen(&f)) {
        ASSERT_FAILS(floe_object_bind(f.object, SIZE, "other", &error), ESTALE, "other");
        ASSERT_FAILS(floe_object_bind(f.object, SIZE + 1, "etag", &error), ESTALE, "changed");
        ASSERT_OK(floe_object_bind(f.object, SIZE, "etag", &error));
    }
}

static void test_absurd_size_is_refused(void)
{
    g_auto(fixture) f = unbound_object();
    ASSERT_FAILS(floe_object_bind(f.object, FLOE_OBJECT_MAX_BYTES + 1, "", &error), EFBIG, "TiB");
    g_assert_false(floe_object_size(f.object, &(uint64_t){0}));
}

static void test_empty_object_is_complete_once_bound(void)
{
    g_auto(fixture) f = unbound_object();
    g_assert_false(floe_object_is_complete(f.object));
    ASSERT_OK(floe_object_bind(f.object, 0, "etag", &error));
    reopen(&f);
    g_assert_true(recorded(&f).complete);
    g_autoptr(GBytes) mapped = NULL;
    ASSERT_OK(mapped = floe_object_map(f.object, &error));
    g_assert_cmpuint(g_bytes_get_size(mapped), ==, 0);
}

static void test_unsealed_bytes_are_absent_and_leave_no_trace(void)
{
    g_auto(fixture) f = unbound_object();
    g_autoptr(GByteArray) abandoned = seeded_bytes(9, 2 * SIZE);
    floe_writer *writer = floe_writer_new(f.object, 0);
    append(writer, floe_span_of_array(abandoned));
    assert_absent(&f, (struct floe_range){0, 1});
    floe_writer_free(writer);
    reopen(&f);
    g_assert_false(recorded(&f).size_known);

    writer = floe_writer_new(f.object, 0);
    append(writer, floe_span_of_array(f.content));
    ASSERT_OK(floe_writer_seal(writer, &error));
    floe_writer_free(writer);
    reopen(&f);
    g_assert_true(recorded(&f).complete);
    assert_present(&f, WHOLE);
}

static void test_condemned_object_is_gone_while_it_is_still_open(void)
{
    g_auto(fixture) f = bound_object();
    put(&f, (struct floe_range){0, BLOCK});
    flush(&f);
    put(&f, WHOLE);
    g_autoptr(GError) cause = g_error_new_literal(FLOE_ERROR, EBADMSG, "no good");
    floe_object_condemn(f.object, cause);
    flush(&f);
    g_assert_false(recorded(&f).size_known);
    g_assert_false(floe_object_is_complete(f.object));
    assert_absent(&f, (struct floe_range){0, 1});
    ASSERT_FAILS(floe_object_claim(f.object, FLOE_CLAIM_DATA, WHOLE, SIZE, &error), EBADMSG,
                 "no good");

    reopen(&f);
    ASSERT_OK(floe_object_bind(f.object, SIZE, "another etag", &error));
    put(&f, WHOLE);
    assert_present(&f, WHOLE);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("object", id_is_half_of_the_sha256);
    ADD_TEST("object", reopening_keeps_blocks_and_gaps);
    ADD_TEST("object", scattered_blocks_survive_reopening);
    ADD_TEST("object", partial_blocks_stay_absent);
    ADD_TEST("object", nothing_is_read_or_written_past_the_end);
    ADD_TEST("object", changed_tag_or_size_is_stale);
    ADD_TEST("object", absurd_size_is_refused);
    ADD_TEST("object", empty_object_is_complete_once_bound);
    ADD_TEST("object", unsealed_bytes_are_absent_and_leave_no_trace);
    ADD_TEST("object", condemned_object_is_gone_while_it_is_still_open);
    return g_test_run();
}
