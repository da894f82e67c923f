/* The picture that `status --watch` draws. It remembers each table's past, for its rate. */
#pragma once

#include "src/cli/overview.h"
#include "src/cli/term/terminal.h"

typedef struct floe_board floe_board;

floe_board *floe_board_new(void);
void floe_board_free(floe_board *board);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_board, floe_board_free)

/* Lines that fit the terminal. Where it cannot redraw, they have no bars, and nothing is left out.
 */
char *floe_board_draw(floe_board *board, const floe_overview *overview,
                      struct floe_terminal terminal);
