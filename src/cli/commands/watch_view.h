/* The picture that `status --watch` draws. It remembers each table's past, for its rate. */
#pragma once

#include "src/cli/overview.h"
#include "src/cli/term/terminal.h"

typedef struct floe_watch_view floe_watch_view;

floe_watch_view *floe_watch_view_new(void);
void floe_watch_view_free(floe_watch_view *watch_view);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_watch_view, floe_watch_view_free)

/* Lines that fit the terminal. Where it cannot redraw, they have no bars, and nothing is left out.
 */
char *floe_watch_view_draw(floe_watch_view *watch_view, const floe_overview *overview,
                           struct floe_terminal terminal);
