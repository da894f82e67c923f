/* One line per event on stderr. Safe from any thread. */
#pragma once

#include <glib.h>

/* `text` with control characters and invalid UTF-8 spelled as \xNN, so that a name
 * taken from a table cannot drive a terminal, forge a log line or reorder one. */
char *floe_printable(const char *text);

/* The same for JSON text, which keeps its lines and its meaning. */
char *floe_printable_json(const char *json);

/* Writes "floefs: MESSAGE", led by the time when stderr appends to a file. */
void floe_log(const char *format, ...) G_GNUC_PRINTF(1, 2);
