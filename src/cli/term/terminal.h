/* What a stream can show. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct floe_terminal {
    bool can_redraw; /* it is a terminal, and TERM is not "dumb" */
    bool has_colour; /* nor is NO_COLOR set */
    /* Its size now, less the last column and row, in which writing may scroll. */
    unsigned columns;
    unsigned rows;
};

struct floe_terminal floe_terminal_of(int fd);

/* These take printable UTF-8. */
unsigned floe_text_columns(const char *text);

/* A copy that takes at most `columns`, with "..." for what is cut from its middle. */
char *floe_text_fit(const char *text, unsigned columns);
