/* `floefs status --watch`. It sets no mode of the terminal, so there is nothing to put back,
 * and Ctrl-C may end it anywhere, even inside a call to a daemon that hangs. */
#include "src/base/log.h"
#include "src/base/thread.h"
#include "src/cli/commands/status.h"
#include "src/cli/commands/watch_view.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define PERIOD_MS 1000
/* The daemon spends at most one part in this many of its time on answering. */
#define ASKING_DUTY 5
#define MAX_REST_MS 10000

/* Drawing from the top stays right when the window is resized. What was on the screen is
 * first scrolled away, and so kept. */
static void redraw(const char *picture, struct floe_terminal terminal, bool is_first)
{
    g_autofree char *scroll = g_strnfill(is_first ? terminal.rows : 0, '\n');
    g_autoptr(GString) lines = g_string_new(picture);
    g_string_replace(lines, "\n", "\033[K\n", 0);
    printf("%s\033[H%s\033[J", scroll, lines->str);
}

struct watch {
    const floe_options *options;
    floe_watch_view *watch_view;
    char *picture; /* the last */
};

static void show(struct watch *watch, const floe_overview *overview)
{
    if (watch->options->json) {
        for (size_t i = 0; i < json_array_size(overview->errors); i++)
            floe_log("%s", json_string_value(json_array_get(overview->errors, i)));
        floe_overview_print_json(overview, JSON_COMPACT);
        return;
    }
    struct floe_terminal terminal = floe_terminal_of(STDOUT_FILENO);
    g_autofree char *before = watch->picture;
    watch->picture = floe_watch_view_draw(watch->watch_view, overview, terminal);
    if (terminal.can_redraw)
        redraw(watch->picture, terminal, !before);
    else if (g_strcmp0(watch->picture, before) != 0)
        printf("%s%s", before ? "\n" : "", watch->picture);
}

/* False if nobody reads any more. */
static bool pause_after(const floe_options *options, int64_t start_ms)
{
    /* A config file's interval is the mount's. */
    int64_t period_ms =
        g_hash_table_contains(options->typed, "--interval") ? options->interval_ms : PERIOD_MS;
    int64_t busy_ms = floe_now_ms() - start_ms;
    int64_t pause_ms = MAX(period_ms, MIN(busy_ms * ASKING_DUTY, busy_ms + MAX_REST_MS)) - busy_ms;
    struct pollfd output = {.fd = STDOUT_FILENO};
    return fflush(stdout) == 0 && poll(&output, 1, (int)CLAMP(pause_ms, 0, G_MAXINT)) <= 0;
}

static void add_lag(const floe_overview *overview, int64_t elapsed_ms)
{
    g_autoptr(json_t) tables = floe_overview_tables(overview);
    for (size_t i = 0; i < json_array_size(tables); i++) {
        json_t *lag = json_object_get(json_array_get(tables, i), "lag_seconds");
        json_real_set(lag, json_real_value(lag) + (double)elapsed_ms / 1000);
    }
}

/* Looking into a cache with no owner takes it, and so could turn away a floefs that is starting.
 * Such a cache only grows older, so one look is enough until it has had an owner again. */
static void look_again(const floe_options *options, floe_overview *overview, int64_t elapsed_ms)
{
    g_auto(floe_overview) other = floe_overview_take(options, overview->is_unowned);
    if (other.is_unowned && overview->is_unowned) {
        add_lag(overview, elapsed_ms);
        return;
    }
    floe_overview older = *overview;
    *overview = other;
    other = older;
}

enum floe_exit floe_status_watch(const floe_options *options)
{
    int64_t start_ms = floe_now_ms();
    g_auto(floe_overview) overview = floe_overview_take(options, false);
    /* Later, a daemon that has gone is shown, and may come back. */
    if (!overview.is_of_all && json_array_size(overview.errors) > 0) {
        floe_log("%s", json_string_value(json_array_get(overview.errors, 0)));
        return FLOE_EXIT_FAILED;
    }
    g_autoptr(floe_watch_view) watch_view = floe_watch_view_new();
    struct watch watch = {options, watch_view, NULL};
    while (!overview.is_interrupted) {
        show(&watch, &overview);
        if (!pause_after(options, start_ms))
            break;
        int64_t elapsed_ms = floe_now_ms() - start_ms;
        start_ms += elapsed_ms;
        look_again(options, &overview, elapsed_ms);
    }
    g_free(watch.picture);
    return FLOE_EXIT_DONE;
}
