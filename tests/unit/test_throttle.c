#include "src/replica/sync/throttle.h"
#include "tests/unit/support.h"

#define MIB ((uint64_t)1 << 20)

/* How many transfers are let in at once. A reader counts as active if it will be, which
 * keeps the clock out of the test. */
static unsigned window_of(bool has_reader, uint64_t bytes)
{
    floe_loader loader = {.read_ms = has_reader ? floe_now_ms() + 3600000 : 0};
    floe_throttle *throttle = floe_throttle_new(&loader, 0);
    unsigned count = 0;
    while (count < 1000 && floe_throttle_enter(throttle, bytes, 0))
        count++;
    floe_throttle_leave(throttle, bytes, bytes);
    g_assert_true(floe_throttle_enter(throttle, bytes, 0));
    floe_throttle_free(throttle);
    return count;
}

static void test_the_window_is_bound_by_transfers_and_by_bytes(void)
{
    g_assert_cmpuint(window_of(false, 1000), ==, 128);
    g_assert_cmpuint(window_of(false, 8 * MIB), ==, 32);
}

static void test_readers_narrow_the_window_but_never_close_it(void)
{
    g_assert_cmpuint(window_of(true, 1000), ==, 8);
    g_assert_cmpuint(window_of(true, 2 * MIB), ==, 2);
    g_assert_cmpuint(window_of(true, 100 * MIB), ==, 1);
}

static void test_a_limit_makes_the_next_transfer_wait_for_the_last(void)
{
    floe_loader loader = {0};
    floe_throttle *throttle = floe_throttle_new(&loader, 10);
    g_assert_cmpuint(floe_throttle_piece_bytes(throttle), ==, FLOE_BLOCK_BYTES);
    g_assert_true(floe_throttle_enter(throttle, FLOE_BLOCK_BYTES, 0));
    floe_throttle_leave(throttle, FLOE_BLOCK_BYTES, FLOE_BLOCK_BYTES);
    g_assert_false(floe_throttle_enter(throttle, 1, 5));
    floe_throttle_free(throttle);
}

static void test_a_limit_is_charged_with_what_was_really_fetched(void)
{
    floe_loader loader = {0};
    floe_throttle *throttle = floe_throttle_new(&loader, 10);
    g_assert_true(floe_throttle_enter(throttle, MIB, 0));
    floe_throttle_leave(throttle, MIB, 0);
    g_assert_true(floe_throttle_enter(throttle, 0, 5));
    floe_throttle_leave(throttle, 0, MIB);
    g_assert_false(floe_throttle_enter(throttle, 0, 5));
    floe_throttle_free(throttle);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("throttle", the_window_is_bound_by_transfers_and_by_bytes);
    ADD_TEST("throttle", readers_narrow_the_window_but_never_close_it);
    ADD_TEST("throttle", a_limit_makes_the_next_transfer_wait_for_the_last);
    ADD_TEST("throttle", a_limit_is_charged_with_what_was_really_fetched);
    return g_test_run();
}
