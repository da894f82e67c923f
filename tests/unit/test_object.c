#include "base/fd.h"
#include "cache/room.h"
#include "cache/writer.h"
#include "tests/unit/support.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BLOCK FLOE_BLOCK_BYTES
#define SIZE (3 * BLOCK + 100)
#define WHOLE ((struct floe_range){0, SIZE})
#define NAME "s3://lake/t/data/a.parquet"

/* What the next sync of a file of SIZE bytes does, in place of the plain call. */
static int (*_Atomic next_sync)(void);

/* Takes the place of libc's, so that a case can hold or fail the sync of its object. */
int fdatasync(int fildes)
{
    struct stat file;
    bool is_object = fstat(fildes, &file) == 0 && file.st_size == SIZE;
    int (*sync_instead)(void) = is_object ? atomic_exchange(&next_sync, NULL) : NULL;
    return sync_instead ? sync_instead() : (int)syscall(SYS_fdatasync, fildes);
}

typedef struct {
    char *folder;
    GByteArray *content;
    floe_cache *cache;
    floe_object *object;
} fixture;

static void open_cache(fixture *f)
{
    ASSERT_OK(f->cache = floe_cache_open(f->folder, &error));
    ASSERT_OK(f->object = floe_object_open(f->cache, floe_object_id_of(NAME), &error));
}

static void close_cache(fixture *f)
{
    g_clear_pointer(&f->object, floe_object_unref);
    g_clear_pointer(&f->cache, floe_cache_close);
}

static void reopen(fixture *f)
{
    close_cache(f);
    open_cache(f);
}

static fixture unbound_object(void)
{
    fixture f = {.folder = scratch_path("new/cache"), .content = seeded_bytes(1, SIZE)};
    open_cache(&f);
    return f;
}

static fixture bound_object(void)
{
    fixture f = unbound_object();
    ASSERT_OK(floe_object_bind(f.object, SIZE, "etag", &error));
    return f;
}

static void fixture_clear(fixture *f)
{
    close_cache(f);
    g_byte_array_unref(f->content);
    g_free(f->folder);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(fixture, fixture_clear)

/* In pieces that straddle blocks. */
static void append(floe_writer *writer, struct floe_span rest)
{
    for (struct floe_span piece; rest.size > 0;) {
        g_assert(floe_span_take(&rest, MIN(rest.size, 40000), &piece));
        ASSERT_OK(floe_writer_append(writer, piece, &error));
    }
}

static void put(fixture *f, struct floe_range range)
{
    g_autoptr(floe_writer) writer = floe_writer_new(f->object, range.offset);
    append(writer, slice(f->content, range));
}

struct flush {
    struct floe_latch done;
    int code;
};

static void on_flushed(void *data, const GError *error)
{
    struct flush *request = data;
    request->code = error ? error->code : 0;
    event_set(&request->done);
}

static void flush(fixture *f)
{
    struct flush request = {.done = EVENT_INIT};
    floe_cache_flush(f->cache, on_flushed, &request);
    event_wait(&request.done);
    g_assert_cmpint(request.code, ==, 0);
}

static struct floe_object_state recorded(fixture *f)
{
    g_autoptr(floe_txn) txn = floe_index_read(floe_cache_index(f->cache));
    return floe_object_peek(txn, floe_object_id_of(NAME));
}

static void assert_present(fixture *f, struct floe_range range)
{
    g_autofree uint8_t *buffer = g_malloc(range.size);
    ASSERT_OK(floe_object_read(f->object, range, buffer, &error));
    assert_same_bytes((struct floe_span){buffer, range.size}, slice(f->content, range));
}

static void assert_absent(fixture *f, struct floe_range range)
{
    g_autofree uint8_t *buffer = g_malloc(range.size);
    ASSERT_FAILS(floe_object_read(f->object, range, buffer, &error), ENODATA, "not in the cache");
}

static void assert_first_gap(fixture *f, struct floe_range range, struct floe_range expected)
{
    struct floe_range gap;
    g_assert_true(floe_object_find_gap(f->object, range, &gap));
    g_assert_cmpuint(gap.offset, ==, expected.offset);
    g_assert_cmpuint(gap.size, ==, expected.size);
}

static char *object_path(const fixture *f)
{
    struct floe_object_hex hex = floe_object_id_hex(floe_object_id_of(NAME));
    return g_strdup_printf("%s/objects/%c/%s", f->folder, hex.text[0], hex.text);
}

static void test_id_is_half_of_the_sha256(void)
{
    struct floe_object_hex hex = floe_object_id_hex(floe_object_id_of("abc"));
    g_assert_cmpstr(hex.text, ==, "ba7816bf8f01cfea414140de5dae2223");
}

static struct floe_latch sync_began = EVENT_INIT, sync_may_end = EVENT_INIT;

static int held_sync(void)
{
    event_set(&sync_began);
    event_wait(&sync_may_end);
    return 0;
}

static void test_blocks_are_readable_before_the_sync_and_recorded_after(void)
{
    g_auto(fixture) f = bound_object();
    next_sync = held_sync;
    put(&f, WHOLE);
    event_wait(&sync_began);
    assert_present(&f, WHOLE);
    g_assert_cmpuint(recorded(&f).local_bytes, ==, 0);

    event_set(&sync_may_end);
    flush(&f);
    g_assert_cmpuint(recorded(&f).local_bytes, ==, SIZE);
    g_assert_true(recorded(&f).complete);
}

static int failed_sync(void)
{
    errno = EIO;
    return -1;
}

struct pause {
    struct floe_latch began, may_end;
};

static void pause_flusher(void *data, const GError *error)
{
    struct pause *pause = data;
    event_set(&pause->began);
    event_wait(&pause->may_end);
}

static void test_failed_sync_discards_its_batch(void)
{
    struct pause pause = {EVENT_INIT, EVENT_INIT};
    struct flush request = {.done = EVENT_INIT};
    g_auto(fixture) f = bound_object();
    put(&f, (struct floe_range){0, BLOCK});
    floe_cache_flush(f.cache, pause_flusher, &pause);
    event_wait(&pause.began);

    next_sync = failed_sync;
    put(&f, (struct floe_range){BLOCK, SIZE - BLOCK});
    floe_cache_flush(f.cache, on_flushed, &request);
    event_set(&pause.may_end);
    event_wait(&request.done);
    g_assert_cmpint(request.code, ==, EIO);
    g_assert_cmpuint(recorded(&f).local_bytes, ==, BLOCK);
    assert_first_gap(&f, WHOLE, (struct floe_range){BLOCK, SIZE - BLOCK});

    put(&f, WHOLE);
    reopen(&f);
    assert_present(&f, WHOLE);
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

static void test_size_limit_stops_data_but_not_metadata(void)
{
    g_auto(fixture) f = bound_object();
    floe_cache_limit(f.cache, 2 * BLOCK);
    ASSERT_OK(floe_object_claim(f.object, FLOE_CLAIM_DATA, WHOLE, SIZE, &error));
    put(&f, (struct floe_range){0, 2 * BLOCK});
    struct floe_range rest = {2 * BLOCK, SIZE - 2 * BLOCK};
    {
        g_autoptr(floe_writer) writer = floe_writer_new(f.object, rest.offset);
        ASSERT_FAILS(floe_writer_append(writer, slice(f.content, rest), &error), ENOSPC,
                     "--cache-size");
    }
    ASSERT_FAILS(floe_object_claim(f.object, FLOE_CLAIM_DATA, WHOLE, SIZE, &error), ENOSPC,
                 "--cache-size");
    ASSERT_OK(floe_object_claim(f.object, FLOE_CLAIM_METADATA, WHOLE, SIZE, &error));
    put(&f, rest);
    assert_present(&f, WHOLE);
}

static void test_unfinished_blocks_give_their_room_back(void)
{
    g_auto(fixture) f = bound_object();
    floe_cache_limit(f.cache, 3 * BLOCK);
    put(&f, (struct floe_range){0, BLOCK + 1});
    g_assert_cmpuint(floe_cache_vacancy(f.cache).bytes, ==, BLOCK);
    flush(&f);
    g_clear_pointer(&f.object, floe_object_unref);
    g_assert_cmpuint(floe_cache_vacancy(f.cache).bytes, ==, 2 * BLOCK);
}

/* A folder that holds only this file is refused, and stays as it is. */
static void assert_refused_untouched(const char *name, const char *text, int code,
                                     const char *words)
{
    g_autofree char *folder = scratch_path("folder");
    g_assert_no_errno(mkdir(folder, 0700));
    g_assert_no_errno(chmod(folder, 0755));
    g_autofree char *path = g_build_filename(folder, name, NULL);
    write_file(path, floe_span_of_string(text));
    ASSERT_FAILS(floe_cache_open(folder, &error), code, words);

    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    g_assert_cmpstr(g_dir_read_name(dir), ==, name);
    g_assert_null(g_dir_read_name(dir));
    char *after = NULL;
    ASSERT_OK(g_file_get_contents(path, &after, NULL, &error));
    assert_new_string(after, text);
    struct stat info;
    g_assert_no_errno(stat(folder, &info));
    g_assert_cmpuint(info.st_mode & 0777, ==, 0755);
}

static void test_newer_format_is_refused_untouched(void)
{
    assert_refused_untouched("format", "floefs cache 999\n", ENOTSUP, "newer floefs");
}

static void test_foreign_folder_is_refused_untouched(void)
{
    assert_refused_untouched("notes.txt", "mine", ENOTEMPTY, "not a floefs cache");
    assert_refused_untouched("format", "A4\n", EBADMSG, "format file");
    assert_refused_untouched("format.c", "int x;\n", ENOTEMPTY, "not a floefs cache");
}

static void test_cache_is_private_and_has_one_owner(void)
{
    g_auto(fixture) f = unbound_object();
    struct stat info;
    g_assert_no_errno(stat(f.folder, &info));
    g_assert_cmpuint(info.st_mode & 0777, ==, 0700);
    g_assert_true(floe_cache_exists(f.folder));
    ASSERT_FAILS(floe_cache_open(f.folder, &error), EBUSY, f.folder);
    reopen(&f);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("object", id_is_half_of_the_sha256);
    ADD_TEST("object", blocks_are_readable_before_the_sync_and_recorded_after);
    ADD_TEST("object", failed_sync_discards_its_batch);
    ADD_TEST("object", reopening_keeps_blocks_and_gaps);
    ADD_TEST("object", scattered_blocks_survive_reopening);
    ADD_TEST("object", partial_blocks_stay_absent);
    ADD_TEST("object", nothing_is_read_or_written_past_the_end);
    ADD_TEST("object", changed_tag_or_size_is_stale);
    ADD_TEST("object", absurd_size_is_refused);
    ADD_TEST("object", empty_object_is_complete_once_bound);
    ADD_TEST("object", unsealed_bytes_are_absent_and_leave_no_trace);
    ADD_TEST("object", missing_file_is_never_zeros);
    ADD_TEST("object", short_file_is_never_zeros);
    ADD_TEST("object", file_cut_while_open_is_never_zeros);
    ADD_TEST("object", read_finds_damage_anywhere_in_its_block);
    ADD_TEST("object", map_finds_damage);
    ADD_TEST("object", verify_looks_again_at_what_reads_trust);
    ADD_TEST("object", verify_takes_back_a_block_that_is_right_again);
    ADD_TEST("object", other_bytes_neither_mend_a_block_nor_harm_a_good_one);
    ADD_TEST("object", condemned_object_is_gone_while_it_is_still_open);
    ADD_TEST("object", size_limit_stops_data_but_not_metadata);
    ADD_TEST("object", unfinished_blocks_give_their_room_back);
    ADD_TEST("object", newer_format_is_refused_untouched);
    ADD_TEST("object", foreign_folder_is_refused_untouched);
    ADD_TEST("object", cache_is_private_and_has_one_owner);
    return g_test_run();
}
