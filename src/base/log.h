/* One line per event on stderr. Safe from any thread. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* `text` with control characters and invalid UTF-8 spelled as \xNN, so that a name
 * taken from a table cannot drive a terminal, forge a log line or reorder one. */
char *floe_printable(const char *text);

/* The same for JSON text, which keeps its lines and its meaning. */
char *floe_printable_json(const char *json);

/* The numbers are syslog's. */
enum floe_log_level {
    FLOE_LOG_ERROR = 3,   /* something that was asked for has failed */
    FLOE_LOG_WARNING = 4, /* something is amiss, and floefs goes on */
    FLOE_LOG_INFO = 6,    /* a change of state; the default */
    FLOE_LOG_DEBUG = 7,   /* single requests */
};

/* Leaves out, in the whole process, what matters less than "error", "warning", "info"
 * or "debug". False for any other name. */
bool floe_log_set_level(const char *name);

/* Writes "floefs: MESSAGE", with "warning: " or "debug: " before such a message. The
 * line is led by its priority when stderr is the journal, and by the time when stderr
 * appends to a file. */
void floe_log_at(enum floe_log_level level, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* An error, which no level leaves out. */
#define floe_log(...) floe_log_at(FLOE_LOG_ERROR, __VA_ARGS__)
