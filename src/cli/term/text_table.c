#include "src/cli/term/text_table.h"

#include "src/base/log.h"
#include "src/cli/term/terminal.h"

#define GAP 2

struct cell {
    char *text;
    enum floe_colour colour;
};

struct floe_grid {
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

floe_grid *floe_grid_new(const char *const *headings, size_t count)
{
    floe_grid *grid = g_malloc0(sizeof *grid + count * sizeof *grid->widths);
    grid->cells = g_array_new(FALSE, FALSE, sizeof(struct cell));
    grid->count = count;
    for (size_t i = 0; i < count; i++)
        floe_grid_add(grid, FLOE_BOLD, "%s", headings[i]);
    return grid;
}

void floe_grid_free(floe_grid *grid)
{
    for (guint i = 0; i < grid->cells->len; i++)
        g_free(g_array_index(grid->cells, struct cell, i).text);
    g_array_unref(grid->cells);
    g_free(grid);
}

void floe_grid_add(floe_grid *grid, enum floe_colour colour, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    struct cell cell = {floe_printable(text), colour};
    unsigned *width = &grid->widths[grid->cells->len % grid->count];
    *width = MAX(*width, floe_text_columns(cell.text));
    g_array_append_val(grid->cells, cell);
}

unsigned floe_grid_width(const floe_grid *grid)
{
    unsigned width = 0;
    for (size_t i = 0; i < grid->count; i++)
        width += grid->widths[i] + (width > 0 && grid->widths[i] > 0 ? GAP : 0);
    return width;
}

unsigned floe_grid_column_width(const floe_grid *grid, size_t column)
{
    return grid->widths[column];
}

void floe_grid_narrow(floe_grid *grid, size_t column, unsigned width)
{
    grid->widths[column] = MIN(grid->widths[column], width);
}

static void write_row(const floe_grid *grid, const struct cell *cells, bool has_colour,
                      GString *out)
{
    unsigned padding = 0;
    for (size_t i = 0; i < grid->count; i++) {
        if (grid->widths[i] == 0)
            continue;
        g_autofree char *text = floe_text_fit(cells[i].text, grid->widths[i]);
        g_string_append_printf(out, "%*s", (int)padding, "");
        floe_paint(out, has_colour ? cells[i].colour : FLOE_PLAIN, text);
        padding = grid->widths[i] - floe_text_columns(text) + GAP;
    }
    g_string_append_c(out, '\n');
}

void floe_grid_write(const floe_grid *grid, bool has_colour, GString *out)
{
    for (size_t i = 0; i < grid->cells->len; i += grid->count)
        write_row(grid, &g_array_index(grid->cells, struct cell, i), has_colour, out);
}
