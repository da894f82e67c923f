#include "src/cli/term/text_table.h"

#include "src/base/log.h"
#include "src/cli/term/terminal.h"

#define GAP 2

struct cell {
    char *text;
    enum floe_colour colour;
};

struct floe_text_table {
    GArray *cells;
    size_t count;
    unsigned widths[];
};

void floe_paint(GString *out, enum floe_colour colour, const char *text)
{
    if (colour == FLOE_PLAIN)
        g_string_append(out, text);
    else
        g_string_append_printf(out, "\033[%dm%s\033[m", (int)colour, text);
}

floe_text_table *floe_text_table_new(const char *const *headings, size_t count)
{
    floe_text_table *text_table =
        g_malloc0(sizeof *text_table + count * sizeof *text_table->widths);
    text_table->cells = g_array_new(FALSE, FALSE, sizeof(struct cell));
    text_table->count = count;
    for (size_t i = 0; i < count; i++)
        floe_text_table_add(text_table, FLOE_BOLD, "%s", headings[i]);
    return text_table;
}

void floe_text_table_free(floe_text_table *text_table)
{
    for (guint i = 0; i < text_table->cells->len; i++)
        g_free(g_array_index(text_table->cells, struct cell, i).text);
    g_array_unref(text_table->cells);
    g_free(text_table);
}

void floe_text_table_add(floe_text_table *text_table, enum floe_colour colour, const char *format,
                         ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    struct cell cell = {floe_printable(text), colour};
    unsigned *width = &text_table->widths[text_table->cells->len % text_table->count];
    *width = MAX(*width, floe_text_columns(cell.text));
    g_array_append_val(text_table->cells, cell);
}

unsigned floe_text_table_width(const floe_text_table *text_table)
{
    unsigned width = 0;
    for (size_t i = 0; i < text_table->count; i++)
        width += text_table->widths[i] + (width > 0 && text_table->widths[i] > 0 ? GAP : 0);
    return width;
}

unsigned floe_text_table_column_width(const floe_text_table *text_table, size_t column)
{
    return text_table->widths[column];
}

void floe_text_table_narrow(floe_text_table *text_table, size_t column, unsigned width)
{
    text_table->widths[column] = MIN(text_table->widths[column], width);
}

static void write_row(const floe_text_table *text_table, const struct cell *cells, bool has_colour,
                      GString *out)
{
    unsigned padding = 0;
    for (size_t i = 0; i < text_table->count; i++) {
        if (text_table->widths[i] == 0)
            continue;
        g_autofree char *text = floe_text_fit(cells[i].text, text_table->widths[i]);
        g_string_append_printf(out, "%*s", (int)padding, "");
        floe_paint(out, has_colour ? cells[i].colour : FLOE_PLAIN, text);
        padding = text_table->widths[i] - floe_text_columns(text) + GAP;
    }
    g_string_append_c(out, '\n');
}

void floe_text_table_write(const floe_text_table *text_table, bool has_colour, GString *out)
{
    for (size_t i = 0; i < text_table->cells->len; i += text_table->count)
        write_row(text_table, &g_array_index(text_table->cells, struct cell, i), has_colour, out);
}
