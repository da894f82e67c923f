#include "src/cli/commands/watch_view.h"

#include "src/base/log.h"
#include "src/cli/term/progress.h"
#include "src/cli/term/text_table.h"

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

struct floe_watch_view {
    GHashTable *rates; /* a table's name -> struct floe_rate */
};

struct row {
    const json_t *table;
    const char *name;
    const struct floe_rate *rate;
    enum state state;
};

floe_watch_view *floe_watch_view_new(void)
{
    floe_watch_view *watch_view = g_new(floe_watch_view, 1);
    watch_view->rates = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return watch_view;
}

void floe_watch_view_free(floe_watch_view *watch_view)
{
    g_hash_table_unref(watch_view->rates);
    g_free(watch_view);
}

static struct row sample(floe_watch_view *watch_view, const json_t *table)
{
    g_autofree char *name = floe_overview_name(table);
    void *key, *rate;
    if (!g_hash_table_lookup_extended(watch_view->rates, name, &key, &rate)) {
        key = g_strdup(name);
        rate = g_new0(struct floe_rate, 1);
        g_hash_table_insert(watch_view->rates, key, rate);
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

char *floe_watch_view_draw(floe_watch_view *watch_view, const floe_overview *overview,
                           struct floe_terminal terminal)
{
    if (!terminal.can_redraw)
        terminal.columns = terminal.rows = G_MAXINT;
    g_autoptr(json_t) tables = floe_overview_tables(overview);
    size_t count = json_array_size(tables);
    g_autofree struct row *rows = g_new(struct row, count);
    for (size_t i = 0; i < count; i++)
        rows[i] = sample(watch_view, json_array_get(tables, i));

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
