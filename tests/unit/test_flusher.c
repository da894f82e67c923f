#include "tests/unit/object_support.h"

#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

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

static struct floe_semaphore sync_began = EVENT_INIT, sync_may_end = EVENT_INIT;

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
    struct floe_semaphore began, may_end;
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

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("flusher", blocks_are_readable_before_the_sync_and_recorded_after);
    ADD_TEST("flusher", failed_sync_discards_its_batch);
    return g_test_run();
}
