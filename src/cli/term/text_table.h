/* Text in columns. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The numbers are the terminal's. */
enum floe_colour {
    FLOE_PLAIN = 0,
    FLOE_BOLD = 1,
    FLOE_RED = 31,
    FLOE_GREEN = 32,
    FLOE_CYAN = 36,
};

void floe_paint(GString *out, enum floe_colour colour, const char *text);

typedef struct floe_grid floe_grid;

/* The headings are the first row. */
floe_grid *floe_grid_new(const char *const *headings, size_t count);
void floe_grid_free(floe_grid *grid);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_grid, floe_grid_free)

/* Adds the next cell, row by row. */
void floe_grid_add(floe_grid *grid, enum floe_colour colour, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Both count a column's cells as they will be written. */
unsigned floe_grid_width(const floe_grid *grid);
unsigned floe_grid_column_width(const floe_grid *grid, size_t column);

/* Cuts a column's cells to `width`; 0 leaves the column out. */
void floe_grid_narrow(floe_grid *grid, size_t column, unsigned width);

void floe_grid_write(const floe_grid *grid, bool has_colour, GString *out);
