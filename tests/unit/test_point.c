#include "src/iceberg/point.h"
#include "tests/unit/support.h"

#define MARCH_FIRST_MS INT64_C(1709251200000) /* of 2024 */
#define HOUR_MS INT64_C(3600000)

static void assert_point(const char *text, enum floe_point_kind kind, int64_t number)
{
    struct floe_point point = floe_point_parse(text);
    g_assert_cmpint(point.kind, ==, kind);
    g_assert_cmpint(point.number, ==, number);
    g_assert_cmpstr(point.text, ==, text ? text : "");
}

static void test_nothing_is_no_point(void)
{
    assert_point(NULL, FLOE_POINT_NONE, 0);
    assert_point("", FLOE_POINT_NONE, 0);
}

static void test_digits_are_a_snapshot_id(void)
{
    assert_point("20240301", FLOE_POINT_SNAPSHOT, 20240301);
    assert_point("9223372036854775807", FLOE_POINT_SNAPSHOT, INT64_MAX);
    assert_point("-42", FLOE_POINT_SNAPSHOT, -42);
}

static void test_time_is_in_utc_unless_it_has_an_offset(void)
{
    assert_point("2024-03-01T02:00:00", FLOE_POINT_TIME, MARCH_FIRST_MS + 2 * HOUR_MS);
    assert_point("2024-03-01T02:00:00Z", FLOE_POINT_TIME, MARCH_FIRST_MS + 2 * HOUR_MS);
    assert_point("2024-03-01T02:00:00+02:00", FLOE_POINT_TIME, MARCH_FIRST_MS);
    assert_point("2024-03-01T00:00:00-0300", FLOE_POINT_TIME, MARCH_FIRST_MS + 3 * HOUR_MS);
}

static void test_time_may_leave_out_its_seconds_or_be_a_date(void)
{
    assert_point("2024-03-01", FLOE_POINT_TIME, MARCH_FIRST_MS);
    assert_point("2024-03-01 02:00", FLOE_POINT_TIME, MARCH_FIRST_MS + 2 * HOUR_MS);
    assert_point("2024-03-01T02:00+02:00", FLOE_POINT_TIME, MARCH_FIRST_MS);
}

/* A snapshot's own timestamp must choose that snapshot, and not the one before. */
static void test_every_millisecond_is_exact(void)
{
    for (int ms = 0; ms < 60000; ms++) {
        g_autofree char *text =
            g_strdup_printf("2024-03-01T00:00:%02d.%03dZ", ms / 1000, ms % 1000);
        assert_point(text, FLOE_POINT_TIME, MARCH_FIRST_MS + ms);
    }
}

static void test_anything_else_is_a_name(void)
{
    const char *const names[] = {"main",         "2024-02-30", "2024-03-01-nightly",
                                 "2024-03",      "12 ",        "9223372036854775808",
                                 "prod-release", "1e3",        "2024-\xff\xff-01T00:00"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        assert_point(names[i], FLOE_POINT_NAME, 0);
}

int main(int argc, char **argv)
{
    g_setenv("TZ", "EST5", TRUE);
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("point", nothing_is_no_point);
    ADD_TEST("point", digits_are_a_snapshot_id);
    ADD_TEST("point", time_is_in_utc_unless_it_has_an_offset);
    ADD_TEST("point", time_may_leave_out_its_seconds_or_be_a_date);
    ADD_TEST("point", every_millisecond_is_exact);
    ADD_TEST("point", anything_else_is_a_name);
    return g_test_run();
}
