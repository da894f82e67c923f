#include "src/base/task.h"
#include "tests/unit/support.h"

#include <stdatomic.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_scheduler, floe_scheduler_free)

/* What await_needed does, and what it has done. Its subject is the job's address. */
struct job {
    floe_task *needed[2];  /* for the first run */
    enum floe_step result; /* of the first run; later ones are done */
    struct floe_semaphore awaiting;
    atomic_int runs;
};

#define JOB(...)                                                                                   \
    {                                                                                              \
        {__VA_ARGS__}, FLOE_STEP_AGAIN, EVENT_INIT, 0                                              \
    }

static enum floe_step await_needed(floe_task *task, void *owner, uint64_t subject, GError **error)
{
    struct job *job = (struct job *)(uintptr_t)subject;
    if (++job->runs > 1)
        return FLOE_STEP_DONE;
    for (size_t i = 0; i < G_N_ELEMENTS(job->needed) && job->needed[i]; i++)
        floe_task_await(task, job->needed[i]);
    enum floe_step result = job->result;
    if (result == FLOE_STEP_FAILED)
        floe_fail(error, EBADMSG, "its own fault");
    event_set(&job->awaiting);
    return result;
}

static floe_task *start(floe_scheduler *scheduler, struct job *job, enum floe_priority priority)
{
    floe_task *task = floe_task_start(scheduler, await_needed, NULL, (uintptr_t)job, priority);
    event_wait(&job->awaiting);
    return task;
}

static floe_task *promise_new(floe_scheduler *scheduler)
{
    return floe_promise_new(scheduler, FLOE_PRIORITY_BACKGROUND, NULL, NULL);
}

static void fail_promise(floe_task *promise, int code)
{
    g_autoptr(GError) error = g_error_new(FLOE_ERROR, code, "broken promise");
    floe_promise_end(promise, error);
}

static void test_one_task_serves_all_who_ask_at_once(void)
{
    g_autoptr(floe_scheduler) scheduler = floe_scheduler_new();
    struct job job = JOB(promise_new(scheduler)), other = JOB(promise_new(scheduler));
    floe_task *first = start(scheduler, &job, FLOE_PRIORITY_READ);
    floe_task *second = start(scheduler, &job, FLOE_PRIORITY_BACKGROUND);
    floe_task *third = start(scheduler, &other, FLOE_PRIORITY_READ);
    g_assert_true(first == second && first != third);

    floe_promise_end(job.needed[0], NULL);
    ASSERT_OK(floe_task_join(first, &error));
    ASSERT_OK(floe_task_join(second, &error));
    g_assert_cmpint(job.runs, ==, 2);
    g_assert_cmpint(other.runs, ==, 1);
    floe_promise_end(other.needed[0], NULL);
    ASSERT_OK(floe_task_join(third, &error));
}

static void test_step_runs_again_once_after_all_that_it_awaits(void)
{
    g_autoptr(floe_scheduler) scheduler = floe_scheduler_new();
    struct job job = JOB(promise_new(scheduler), promise_new(scheduler));
    floe_promise_end(job.needed[0], NULL);
    floe_task *task = start(scheduler, &job, FLOE_PRIORITY_READ);
    g_assert_cmpint(job.runs, ==, 1);
    floe_promise_end(job.needed[1], NULL);
    ASSERT_OK(floe_task_join(task, &error));
    g_assert_cmpint(job.runs, ==, 2);
}

static void test_first_failure_fails_the_waiters_without_a_rerun(void)
{
    g_autoptr(floe_scheduler) scheduler = floe_scheduler_new();
    struct job child = JOB(promise_new(scheduler), promise_new(scheduler));
    struct job parent = JOB(start(scheduler, &child, FLOE_PRIORITY_READ));
    floe_task *task = start(scheduler, &parent, FLOE_PRIORITY_READ);
    fail_promise(child.needed[1], ENOENT);
    fail_promise(child.needed[0], EIO);
    ASSERT_FAILS(floe_task_join(task, &error), ENOENT, "broken promise");
    g_assert_cmpint(child.runs + parent.runs, ==, 2);
}

static void test_failure_is_not_remembered(void)
{
    g_autoptr(floe_scheduler) scheduler = floe_scheduler_new();
    struct job job = JOB(NULL);
    job.result = FLOE_STEP_FAILED;
    ASSERT_FAILS(floe_task_join(start(scheduler, &job, FLOE_PRIORITY_READ), &error), EBADMSG,
                 "own");
    ASSERT_OK(floe_task_join(start(scheduler, &job, FLOE_PRIORITY_READ), &error));
    g_assert_cmpint(job.runs, ==, 2);
}

static void note_outcome(void *data, const GError *error)
{
    *(atomic_int *)data = error ? error->code : 0;
}

static void test_failed_step_outlives_what_it_awaits(void)
{
    floe_scheduler *scheduler = floe_scheduler_new();
    struct job job = JOB(promise_new(scheduler));
    job.result = FLOE_STEP_FAILED;
    atomic_int outcome = -1;
    floe_task_then(start(scheduler, &job, FLOE_PRIORITY_READ), note_outcome, &outcome);
    g_assert_cmpint(outcome, ==, -1);
    floe_promise_end(job.needed[0], NULL);
    floe_scheduler_free(scheduler);
    g_assert_cmpint(outcome, ==, EBADMSG);
    g_assert_cmpint(job.runs, ==, 1);
}

static void test_ended_task_calls_back_at_once(void)
{
    g_autoptr(floe_scheduler) scheduler = floe_scheduler_new();
    g_autoptr(GError) error = g_error_new(FLOE_ERROR, EPERM, "no");
    atomic_int outcome = -1;
    floe_task_then(floe_task_failed(scheduler, error), note_outcome, &outcome);
    g_assert_cmpint(outcome, ==, EPERM);
}

static void note_priority(void *data, enum floe_priority priority)
{
    *(atomic_int *)data = (int)priority;
}

static void test_priority_is_passed_on_and_never_lowered(void)
{
    g_autoptr(floe_scheduler) scheduler = floe_scheduler_new();
    atomic_int told = -1;
    floe_task *promise =
        floe_promise_new(scheduler, FLOE_PRIORITY_BACKGROUND, note_priority, &told);
    struct job child = JOB(promise);
    struct job parent = JOB(start(scheduler, &child, FLOE_PRIORITY_BACKGROUND));
    g_assert_cmpint(told, ==, -1);
    floe_task *task = start(scheduler, &parent, FLOE_PRIORITY_PREFETCH);
    g_assert_cmpint(told, ==, FLOE_PRIORITY_PREFETCH);
    floe_task_unref(start(scheduler, &parent, FLOE_PRIORITY_READ));
    floe_task_unref(start(scheduler, &parent, FLOE_PRIORITY_READAHEAD));
    g_assert_cmpint(told, ==, FLOE_PRIORITY_READ);
    g_assert_cmpint(floe_task_priority(task), ==, FLOE_PRIORITY_READ);
    floe_promise_end(promise, NULL);
    ASSERT_OK(floe_task_join(task, &error));
}

#define TERMS 3000

struct series {
    floe_scheduler *scheduler;
    _Atomic uint64_t terms[TERMS]; /* odd once known */
};

static enum floe_step find_term(floe_task *task, void *owner, uint64_t n, GError **error)
{
    struct series *series = owner;
    enum floe_step result = FLOE_STEP_DONE;
    for (uint64_t i = n - 2; i < n; i++) {
        if (series->terms[i] == 0)
            result = floe_task_await(task, floe_task_start(series->scheduler, find_term, series, i,
                                                           floe_task_priority(task)));
    }
    if (result == FLOE_STEP_DONE)
        series->terms[n] = series->terms[n - 1] + 2 * series->terms[n - 2];
    return result;
}

/* Without sharing, this would take exponentially many steps. */
static void test_far_more_tasks_than_threads_can_wait(void)
{
    g_autoptr(floe_scheduler) scheduler = floe_scheduler_new();
    struct series series = {scheduler, {1, 1}};
    floe_task *task = floe_task_start(scheduler, find_term, &series, TERMS - 1, FLOE_PRIORITY_READ);
    ASSERT_OK(floe_task_join(task, &error));
    for (size_t n = 2; n < TERMS; n++)
        g_assert_cmpuint(series.terms[n], ==, series.terms[n - 1] + 2 * series.terms[n - 2]);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("task", one_task_serves_all_who_ask_at_once);
    ADD_TEST("task", step_runs_again_once_after_all_that_it_awaits);
    ADD_TEST("task", first_failure_fails_the_waiters_without_a_rerun);
    ADD_TEST("task", failure_is_not_remembered);
    ADD_TEST("task", failed_step_outlives_what_it_awaits);
    ADD_TEST("task", ended_task_calls_back_at_once);
    ADD_TEST("task", priority_is_passed_on_and_never_lowered);
    ADD_TEST("task", far_more_tasks_than_threads_can_wait);
    return g_test_run();
}
