#include "src/cli/term/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#define ELLIPSIS "..."

struct floe_terminal floe_terminal_of(int fd)
{
    struct winsize window = {0};
    ioctl(fd, TIOCGWINSZ, &window);
    const char *no_colour = g_getenv("NO_COLOR");
    bool can_redraw = isatty(fd) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
    return (struct floe_terminal){.can_redraw = can_redraw,
                                  .has_colour = can_redraw && !(no_colour && *no_colour),
                                  .columns = window.ws_col > 1 ? window.ws_col - 1u : 79,
                                  .rows = window.ws_row > 1 ? window.ws_row - 1u : 23};
}

static unsigned columns_of(const char *character)
{
    gunichar c = g_utf8_get_char(character);
    if (g_unichar_iszerowidth(c))
        return 0;
    return g_unichar_iswide(c) ? 2 : 1;
}

unsigned floe_text_columns(const char *text)
{
    unsigned columns = 0;
    for (; *text; text = g_utf8_next_char(text))
        columns += columns_of(text);
    return columns;
}

/* The middle goes, since tables differ at the end of their names, and errors end in their cause. */
char *floe_text_fit(const char *text, unsigned columns)
{
    unsigned rest = floe_text_columns(text), mark = MIN(columns, sizeof ELLIPSIS - 1);
    if (rest <= columns)
        return g_strdup(text);
    unsigned kept = columns - mark, head = 0;
    const char *cut = text;
    for (; head + columns_of(cut) <= kept / 3; cut = g_utf8_next_char(cut))
        head += columns_of(cut);
    const char *tail = cut;
    for (rest -= head; rest > kept - head; tail = g_utf8_next_char(tail))
        rest -= columns_of(tail);
    return g_strdup_printf("%.*s%.*s%s", (int)(cut - text), text, (int)mark, ELLIPSIS, tail);
}
