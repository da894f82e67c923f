#include "src/base/fd.h"
#include "tests/unit/object_support.h"

#include <fcntl.h>
#include <unistd.h>

static char *object_path(const fixture *f)
{
    struct floe_object_hex hex = floe_object_id_hex(floe_object_id_of(NAME));
    return g_strdup_printf("%s/objects/%c/%s", f->folder, hex.text[0], hex.text);
}

static void assert_blocks_are_lost_and_can_return(fixture *f)
{
    open_cache(f);
    assert_first_gap(f, WHOLE, WHOLE);
    g_assert_cmpuint(recorded(f).local_bytes, ==, 0);
    put(f, (struct floe_range){2 * BLOCK, BLOCK});
    reopen(f);
    assert_present(f, (struct floe_range){2 * BLOCK, BLOCK});
    assert_absent(f, (struct floe_range){BLOCK, 1});
    assert_absent(f, (struct floe_range){3 * BLOCK, 1});
}

static void test_missing_file_is_never_zeros(void)
{
    g_auto(fixture) f = bound_object();
    put(&f, WHOLE);
    close_cache(&f);
    g_autofree char *path = object_path(&f);
    g_assert_no_errno(unlink(path));
    assert_blocks_are_lost_and_can_return(&f);
}

static void assert_damage(fixture *f, struct floe_range expected)
{
    g_autoptr(floe_txn) txn = floe_index_read(floe_cache_index(f->cache));
    g_autoptr(GArray) damage = floe_object_damage(txn, floe_object_id_of(NAME));
    g_assert_cmpmem(damage->data, damage->len * sizeof expected, &expected,
                    expected.size > 0 ? sizeof expected : 0);
    g_assert_cmpuint(recorded(f).local_bytes, ==, SIZE - expected.size);
}

static fixture durable_object(void)
{
    fixture f = bound_object();
    put(&f, WHOLE);
    reopen(&f);
    return f;
}

static void assert_only_the_first_block_is_left(fixture *f)
{
    assert_present(f, (struct floe_range){0, BLOCK});
    assert_first_gap(f, WHOLE, (struct floe_range){BLOCK, SIZE - BLOCK});
    assert_damage(f, (struct floe_range){BLOCK, SIZE - BLOCK});
    put(f, (struct floe_range){2 * BLOCK, BLOCK});
    reopen(f);
    assert_present(f, (struct floe_range){2 * BLOCK, BLOCK});
    assert_absent(f, (struct floe_range){BLOCK, 1});
    assert_absent(f, (struct floe_range){3 * BLOCK, 1});
}

static void test_short_file_is_never_zeros(void)
{
    g_auto(fixture) f = durable_object();
    close_cache(&f);
    g_autofree char *path = object_path(&f);
    g_assert_no_errno(truncate(path, BLOCK + 7));
    open_cache(&f);
    assert_only_the_first_block_is_left(&f);
}

static void test_file_cut_while_open_is_never_zeros(void)
{
    g_auto(fixture) f = durable_object();
    assert_present(&f, WHOLE);
    g_autofree char *path = object_path(&f);
    g_assert_no_errno(truncate(path, BLOCK + 7));
    uint8_t byte;
    ASSERT_FAILS(floe_object_read(f.object, (struct floe_range){3 * BLOCK, 1}, &byte, &error),
                 ENODATA, "damaged");
    ASSERT_FAILS(floe_object_map(f.object, &error), ENODATA, "not wholly");
    assert_only_the_first_block_is_left(&f);
}

static void flip_byte(const fixture *f, uint64_t offset)
{
    g_autofree char *path = object_path(f);
    g_auto(floe_fd) fd = open(path, O_RDWR);
    uint8_t byte;
    g_assert_cmpint(pread(fd, &byte, 1, (off_t)offset), ==, 1);
    byte ^= 1;
    g_assert_cmpint(pwrite(fd, &byte, 1, (off_t)offset), ==, 1);
}

static void test_read_finds_damage_anywhere_in_its_block(void)
{
    g_auto(fixture) f = durable_object();
    flip_byte(&f, 2 * BLOCK - 1);
    uint8_t byte;
    ASSERT_FAILS(floe_object_read(f.object, (struct floe_range){BLOCK, 1}, &byte, &error), ENODATA,
                 "damaged at byte 65536");
    g_assert_cmpint(floe_object_fd(f.object), ==, -1);
    reopen(&f);
    assert_damage(&f, (struct floe_range){BLOCK, BLOCK});
    assert_present(&f, (struct floe_range){2 * BLOCK + 5, BLOCK + 95});

    put(&f, WHOLE);
    reopen(&f);
    assert_present(&f, WHOLE);
    assert_damage(&f, (struct floe_range){0});
}

static void test_map_finds_damage(void)
{
    g_auto(fixture) f = durable_object();
    flip_byte(&f, SIZE - 1);
    ASSERT_FAILS(floe_object_map(f.object, &error), ENODATA, "damaged");
    assert_damage(&f, (struct floe_range){3 * BLOCK, 100});
}

static void test_verify_looks_again_at_what_reads_trust(void)
{
    g_auto(fixture) f = durable_object();
    assert_present(&f, WHOLE);
    flip_byte(&f, 0);
    ASSERT_OK(floe_object_verify(f.object, WHOLE, &error));
    assert_damage(&f, (struct floe_range){0, BLOCK});
    assert_absent(&f, (struct floe_range){0, 1});
}

static void test_verify_takes_back_a_block_that_is_right_again(void)
{
    g_auto(fixture) f = durable_object();
    flip_byte(&f, 0);
    ASSERT_OK(floe_object_verify(f.object, WHOLE, &error));
    flip_byte(&f, 0);
    ASSERT_OK(floe_object_verify(f.object, WHOLE, &error));
    flush(&f);
    assert_damage(&f, (struct floe_range){0});
    assert_present(&f, WHOLE);
}

static void test_other_bytes_neither_mend_a_block_nor_harm_a_good_one(void)
{
    g_auto(fixture) f = durable_object();
    flip_byte(&f, BLOCK);
    ASSERT_OK(floe_object_verify(f.object, WHOLE, &error));
    g_autoptr(GByteArray) other = seeded_bytes(2, SIZE);
    for (uint64_t offset = 0; offset <= BLOCK; offset += BLOCK) {
        g_autoptr(floe_writer) writer = floe_writer_new(f.object, offset);
        ASSERT_FAILS(
            floe_writer_append(writer, slice(other, (struct floe_range){offset, BLOCK}), &error),
            ESTALE, "not what it was");
    }
    reopen(&f);
    assert_present(&f, (struct floe_range){0, BLOCK});
    assert_damage(&f, (struct floe_range){BLOCK, BLOCK});
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("check", missing_file_is_never_zeros);
    ADD_TEST("check", short_file_is_never_zeros);
    ADD_TEST("check", file_cut_while_open_is_never_zeros);
    ADD_TEST("check", read_finds_damage_anywhere_in_its_block);
    ADD_TEST("check", map_finds_damage);
    ADD_TEST("check", verify_looks_again_at_what_reads_trust);
    ADD_TEST("check", verify_takes_back_a_block_that_is_right_again);
    ADD_TEST("check", other_bytes_neither_mend_a_block_nor_harm_a_good_one);
    return g_test_run();
}
