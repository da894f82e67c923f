#include "src/base/pool.h"
#include "tests/unit/support.h"

#include <signal.h>

/* One thread, held so that jobs queue up behind it. A job is a letter that it logs. */
struct held_pool {
    floe_pool *pool;
    struct floe_semaphore held, released;
    GString *log;
};

static void hold(void *owner, void *data)
{
    struct held_pool *self = owner;
    event_set(&self->held);
    event_wait(&self->released);
}

static void log_letter(void *owner, void *letter)
{
    struct held_pool *self = owner;
    g_string_append_c(self->log, (char)GPOINTER_TO_INT(letter));
}

static void start_held(struct held_pool *self)
{
    *self = (struct held_pool){NULL, EVENT_INIT, EVENT_INIT, g_string_new(NULL)};
    self->pool = floe_pool_new("test", 1, self);
    floe_pool_push(self->pool, FLOE_PRIORITY_BACKGROUND, hold, self);
    event_wait(&self->held);
}

static void push(struct held_pool *self, char letter, enum floe_priority priority)
{
    floe_pool_push(self->pool, priority, log_letter, GINT_TO_POINTER(letter));
}

static void assert_order(struct held_pool *self, const char *expected)
{
    event_set(&self->released);
    floe_pool_free(self->pool);
    assert_new_string(g_string_free(self->log, FALSE), expected);
}

static void test_jobs_run_by_priority_then_by_age(void)
{
    struct held_pool self;
    start_held(&self);
    push(&self, 'e', FLOE_PRIORITY_BACKGROUND);
    push(&self, 'a', FLOE_PRIORITY_READ);
    push(&self, 'd', FLOE_PRIORITY_PREFETCH);
    push(&self, 'c', FLOE_PRIORITY_READAHEAD);
    push(&self, 'b', FLOE_PRIORITY_READ);
    assert_order(&self, "abcde");
}

static void test_raise_moves_only_queued_jobs_and_only_up(void)
{
    struct held_pool self;
    start_held(&self);
    push(&self, 'a', FLOE_PRIORITY_READ);
    push(&self, 'c', FLOE_PRIORITY_PREFETCH);
    push(&self, 'b', FLOE_PRIORITY_BACKGROUND);
    floe_pool_raise(self.pool, GINT_TO_POINTER('b'), FLOE_PRIORITY_READ);
    floe_pool_raise(self.pool, GINT_TO_POINTER('a'), FLOE_PRIORITY_BACKGROUND);
    floe_pool_raise(self.pool, GINT_TO_POINTER('z'), FLOE_PRIORITY_READ);
    floe_pool_raise(self.pool, &self, FLOE_PRIORITY_READ);
    assert_order(&self, "abc");
}

static void run_again(void *owner, void *data)
{
    floe_pool **pool = owner;
    int *runs = data;
    if (++*runs < 100)
        floe_pool_push(*pool, (enum floe_priority)(*runs % FLOE_PRIORITIES), run_again, runs);
}

static void test_free_runs_what_jobs_queue(void)
{
    int runs[50] = {0};
    floe_pool *pool = floe_pool_new("test", 4, &pool);
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++)
        floe_pool_push(pool, FLOE_PRIORITY_BACKGROUND, run_again, &runs[i]);
    floe_pool_free(pool);
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++)
        g_assert_cmpint(runs[i], ==, 100);
}

static void note_signal_mask(void *owner, void *mask)
{
    pthread_sigmask(SIG_BLOCK, NULL, mask);
}

static void test_workers_leave_stop_signals_to_their_maker(void)
{
    sigset_t ours, theirs;
    sigemptyset(&ours);
    sigemptyset(&theirs);
    pthread_sigmask(SIG_SETMASK, &ours, NULL);
    floe_pool *pool = floe_pool_new("test", 1, NULL);
    floe_pool_push(pool, FLOE_PRIORITY_READ, note_signal_mask, &theirs);
    floe_pool_free(pool);
    pthread_sigmask(SIG_BLOCK, NULL, &ours);
    g_assert_true(sigismember(&theirs, SIGINT) && sigismember(&theirs, SIGTERM));
    g_assert_false(sigismember(&ours, SIGINT) || sigismember(&ours, SIGTERM));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("pool", jobs_run_by_priority_then_by_age);
    ADD_TEST("pool", raise_moves_only_queued_jobs_and_only_up);
    ADD_TEST("pool", free_runs_what_jobs_queue);
    ADD_TEST("pool", workers_leave_stop_signals_to_their_maker);
    return g_test_run();
}
