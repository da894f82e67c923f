#include "src/replica/index/committer.h"
#include "tests/unit/support.h"

#define CHANGES 10

struct rig {
    floe_index *index;
    floe_scheduler *scheduler;
    floe_committer *committer;
    struct floe_semaphore is_busy;
    struct floe_semaphore may_go_on;
};

/* Adds its amount to the sum. */
struct addition {
    uint64_t amount;
    bool is_refused;
    bool fails_at_end;
    unsigned ends;
};

static bool add(void *data, floe_txn *txn, GError **error)
{
    const struct addition *addition = data;
    uint64_t sum = floe_txn_get_number(txn, floe_key_of('s'));
    floe_txn_put_number(txn, floe_key_of('s'), sum + addition->amount);
    return !addition->is_refused || floe_fail(error, EEXIST, "refused");
}

static void end(void *data, GError **error)
{
    struct addition *addition = data;
    addition->ends++;
    if (addition->fails_at_end)
        floe_fail(error, ENOSPC, "too late");
}

static bool hold_up(void *data, floe_txn *txn, GError **error)
{
    struct rig *rig = data;
    event_set(&rig->is_busy);
    event_wait(&rig->may_go_on);
    return true;
}

/* Leaves the committer busy, so that the next changes form one group. */
static void rig_start(struct rig *rig)
{
    g_autofree char *path = scratch_path("index");
    *rig = (struct rig){.is_busy = EVENT_INIT, .may_go_on = EVENT_INIT};
    ASSERT_OK(rig->index = floe_index_open(path, &error));
    rig->scheduler = floe_scheduler_new();
    rig->committer = floe_committer_new(rig->index, rig->scheduler);
    floe_task_unref(floe_committer_add(rig->committer, (struct floe_change){hold_up, .data = rig}));
    event_wait(&rig->is_busy);
}

static void rig_stop(struct rig *rig)
{
    floe_committer_free(rig->committer);
    floe_scheduler_free(rig->scheduler);
    floe_index_close(rig->index);
}

static floe_task *start(struct rig *rig, struct addition *addition)
{
    return floe_committer_add(rig->committer, (struct floe_change){add, end, addition, 1});
}

static uint64_t sum_of(struct rig *rig)
{
    g_autoptr(floe_txn) txn = floe_index_read(rig->index);
    return floe_txn_get_number(txn, floe_key_of('s'));
}

static void test_waiting_changes_share_one_commit(void)
{
    struct rig rig;
    rig_start(&rig);
    uint64_t before = floe_index_generation(rig.index);
    struct addition addition = {.amount = 1};
    floe_task *tasks[CHANGES];
    for (size_t i = 0; i < CHANGES; i++)
        tasks[i] = start(&rig, &addition);
    g_assert_cmpuint(sum_of(&rig), ==, 0);

    event_set(&rig.may_go_on);
    for (size_t i = 0; i < CHANGES; i++) {
        ASSERT_OK(floe_task_join(tasks[i], &error));
        g_assert_cmpuint(sum_of(&rig), ==, CHANGES);
    }
    g_assert_cmpuint(floe_index_generation(rig.index), ==, before + 1);
    g_assert_cmpuint(addition.ends, ==, CHANGES);
    rig_stop(&rig);
}

static void test_a_change_fails_only_itself(void)
{
    struct rig rig;
    rig_start(&rig);
    struct addition additions[] = {
        {.amount = 1}, {.amount = 10, .is_refused = true}, {.amount = 100, .fails_at_end = true}};
    floe_task *tasks[G_N_ELEMENTS(additions)];
    for (size_t i = 0; i < G_N_ELEMENTS(additions); i++)
        tasks[i] = start(&rig, &additions[i]);

    event_set(&rig.may_go_on);
    ASSERT_OK(floe_task_join(tasks[0], &error));
    ASSERT_FAILS(floe_task_join(tasks[1], &error), EEXIST, "refused");
    ASSERT_FAILS(floe_task_join(tasks[2], &error), ENOSPC, "too late");
    g_assert_cmpuint(sum_of(&rig), ==, 101);
    for (size_t i = 0; i < G_N_ELEMENTS(additions); i++)
        g_assert_cmpuint(additions[i].ends, ==, 1);
    rig_stop(&rig);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("committer", waiting_changes_share_one_commit);
    ADD_TEST("committer", a_change_fails_only_itself);
    return g_test_run();
}
