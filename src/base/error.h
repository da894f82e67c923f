/* Errors are GErrors in one domain whose code is an errno. Callers add context
 * with g_prefix_error; the FUSE or command-line boundary reports it once. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <stdbool.h>

GQuark floe_error_quark(void);
#define FLOE_ERROR (floe_error_quark())

void floe_error_set(GError **error, int code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Takes the code from errno, and ends the message with ": " and its text. */
void floe_error_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* These set the error and yield false, for `return floe_fail(...)`. They are
 * macros so that compilers and analysers see the result. */
#define floe_fail(...) (floe_error_set(__VA_ARGS__), floe_false())
#define floe_fail_errno(...) (floe_error_set_errno(__VA_ARGS__), floe_false())

static inline bool floe_false(void)
{
    return false;
}

/* Passes on a copy of an error that someone else owns. Returns false. */
bool floe_fail_with(GError **error, const GError *cause);
