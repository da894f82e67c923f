/* `floefs status --watch`. It sets no mode of the terminal, so there is nothing to put back,
 * and Ctrl-C may end it anywhere, even inside a call to a daemon that hangs. */
#include "src/base/log.h"
#include "src/base/thread.h"
#include "src/cli/commands/status.h"
#include "src/cli/overview.h"
#include "src/cli/term/progress.h"
#include "src/cli/term/terminal.h"
#include "src/cli/term/text_table.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define PERIOD_MS 1000
/* The daemon spends at most one part in this many of its time on answering. */
#define ASKING_DUTY 5
#define MAX_REST_MS 10000

/* The picture that `status --watch` draws. It remembers each table's past, for its rate. */

typedef struct watch_view watch_view;

#define MIN_NAME_COLUMNS 12

enum column {
    NAME,
    BAR,
    LOCAL,
    SIZE,
    RATE,
    LEFT,
    LAG,
    COLUMNS
};
static const char *const headings[COLUMNS] = {"TABLE", "", "LOCAL", "SIZE", "RATE", "LEFT", "LAG"};

/* In the order in which tables get the rows, when there are too few. */
enum state {
    FAILING,
    MOVING,
    WAITING,
    READY,
    STATES
};

struct watch_view {
    GHashTable *rates; /* a table's name -> struct floe_rate */
};

struct row {
    const json_t *table;
    const char *name;
    const struct floe_rate *rate;
    enum state state;
};

static watch_view *watch_view_new(void)
{
    watch_view *view = g_new(watch_view, 1);
    view->rates = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return view;
}

static void watch_view_free(watch_view *view)
{
    g_hash_table_unref(view->rates);
    g_free(view);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(watch_view, watch_view_free)

static struct row sample(watch_view *view, const json_t *table)
{
    g_autofree char *name = floe_overview_name(table);
    void *key, *rate;
    if (!g_hash_table_lookup_extended(view->rates, name, &key, &rate)) {
        key = g_strdup(name);
        rate = g_new0(struct floe_rate, 1);
        g_hash_table_insert(view->rates, key, rate);
    }
    floe_rate_sample(rate, table);
    struct row row = {table, key, rate, WAITING};
    if (floe_json_string(table, "error"))
        row.state = FAILING;
    else if (json_is_true(json_object_get(table, "offline_ready")))
        row.state = READY;
    else if (floe_rate_seconds_left(rate, table) >= 0)
        row.state = MOVING;
    return row;
}

static void add_row(floe_text_table *text_table, const struct row *row, unsigned bar_cells)
{
    static const enum floe_colour colours[STATES] = {FLOE_RED, FLOE_CYAN, FLOE_PLAIN, FLOE_GREEN};
    const json_t *table = row->table;
    int percent = floe_percent_local(table);
    const char *more = json_is_true(json_object_get(table, "planned")) ? "" : "+";
    double left_s = floe_rate_seconds_left(row->rate, table);
    g_autofree char *bar = floe_bar_new(percent, bar_cells);
    floe_text_table_add(text_table, FLOE_PLAIN, "%s", row->name);
    floe_text_table_add(text_table, colours[row->state], "%s", bar);
    floe_text_table_add(text_table, colours[row->state], "%d%%", percent);
    floe_text_table_add(text_table, FLOE_PLAIN, "%s%s",
                        floe_size_words(floe_report_count(table, "bytes_total")).text, more);
    if (left_s >= 0) {
        floe_text_table_add(text_table, FLOE_PLAIN, "%s/s",
                            floe_size_words((uint64_t)row->rate->bytes_per_s).text);
        floe_text_table_add(text_table, FLOE_PLAIN, "%s%s", floe_duration_words(left_s).text, more);
    } else {
        floe_text_table_add(text_table, FLOE_PLAIN, "-");
        floe_text_table_add(text_table, FLOE_PLAIN, "%s", row->state == READY ? "ready" : "-");
    }
    floe_text_table_add(text_table, FLOE_PLAIN, "%s", floe_lag_words(table).text);
}

/* Names give way first, then whole columns. */
static void fit(floe_text_table *text_table, unsigned columns)
{
    static const enum column dispensable[] = {SIZE, BAR, RATE, LEFT, LAG, LOCAL};
    unsigned name = floe_text_table_column_width(text_table, NAME);
    unsigned spare = name - MIN(name, MIN_NAME_COLUMNS);
    for (size_t i = 0;
         i < G_N_ELEMENTS(dispensable) && floe_text_table_width(text_table) - spare > columns; i++)
        floe_text_table_narrow(text_table, dispensable[i], 0);
    if (floe_text_table_width(text_table) > columns)
        floe_text_table_narrow(text_table, NAME,
                               name - (floe_text_table_width(text_table) - columns));
}

static void write_line(GString *out, struct floe_terminal terminal, enum floe_colour colour,
                       const char *text)
{
    g_autofree char *printable = floe_printable(text);
    g_autofree char *line = floe_text_fit(printable, terminal.columns);
    floe_paint(out, terminal.has_colour ? colour : FLOE_PLAIN, line);
    g_string_append_c(out, '\n');
}

/* Takes at most `max_lines` lines, which is 3 or more. The tables that are shown keep their order.
 */
static void write_rows(GString *out, struct floe_terminal terminal, const struct row *rows,
                       size_t count, size_t max_lines)
{
    size_t shown = count < max_lines ? count : max_lines - 2, left = shown;
    size_t totals[STATES] = {0}, places[STATES];
    for (size_t i = 0; i < count; i++)
        totals[rows[i].state]++;
    for (int state = 0; state < STATES; state++) {
        places[state] = MIN(totals[state], left);
        left -= places[state];
    }
    g_autofree char *rest = g_strdup_printf("and %zu more, of which %zu ready", count - shown,
                                            totals[READY] - places[READY]);

    g_autoptr(floe_text_table) text_table = floe_text_table_new(headings, COLUMNS);
    for (size_t i = 0; i < count; i++) {
        if (places[rows[i].state] == 0)
            continue;
        places[rows[i].state]--;
        add_row(text_table, &rows[i], terminal.columns >= 75 ? 20 : 10);
    }
    if (!terminal.can_redraw)
        floe_text_table_narrow(text_table, BAR, 0);
    fit(text_table, terminal.columns);
    floe_text_table_write(text_table, terminal.has_colour, out);
    if (shown < count)
        write_line(out, terminal, FLOE_PLAIN, rest);
}

static void write_problems(GString *out, struct floe_terminal terminal, const GPtrArray *problems,
                           guint max_lines)
{
    guint shown = problems->len <= max_lines || max_lines == 1 ? MIN(problems->len, max_lines)
                                                               : max_lines - 1;
    for (guint i = 0; i < shown; i++)
        write_line(out, terminal, FLOE_RED, problems->pdata[i]);
    g_autofree char *rest = g_strdup_printf("and %u more errors", problems->len - shown);
    if (shown < MIN(problems->len, max_lines))
        write_line(out, terminal, FLOE_RED, rest);
}

/* Lines that fit the terminal. Where it cannot redraw, they have no bars, and nothing is left out.
 */
static char *watch_view_draw(watch_view *view, const floe_overview *overview,
                             struct floe_terminal terminal)
{
    if (!terminal.can_redraw)
        terminal.columns = terminal.rows = G_MAXINT;
    g_autoptr(json_t) tables = floe_overview_tables(overview);
    size_t count = json_array_size(tables);
    g_autofree struct row *rows = g_new(struct row, count);
    for (size_t i = 0; i < count; i++)
        rows[i] = sample(view, json_array_get(tables, i));

    /* Errors get a third of the screen, and whatever the tables leave. */
    g_autoptr(GPtrArray) problems = floe_overview_problems(overview);
    guint height = MAX(terminal.rows, 4);
    guint unused = height - (guint)MIN(count + 1, height);
    guint problem_rows = MIN(problems->len, MAX(height / 3, unused));
    GString *out = g_string_new(NULL);
    if (json_array_size(overview->statuses) > 0)
        write_rows(out, terminal, rows, count, height - problem_rows);
    else if (problems->len == 0)
        write_line(out, terminal, FLOE_PLAIN, FLOE_NOTHING_MOUNTED);
    if (problems->len > 0)
        write_problems(out, terminal, problems, problem_rows);
    return g_string_free(out, FALSE);
}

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
    watch_view *view;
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
    watch->picture = watch_view_draw(watch->view, overview, terminal);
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
    g_autoptr(watch_view) view = watch_view_new();
    struct watch watch = {options, view, NULL};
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
