#include "src/base/error.h"

GQuark floe_error_quark(void)
{
    return g_quark_from_static_string("floefs");
}

void floe_error_set(GError **error, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_set_error_literal(error, FLOE_ERROR, code, message);
}

void floe_error_set_errno(GError **error, const char *format, ...)
{
    int code = errno;
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_set_error(error, FLOE_ERROR, code, "%s: %s", message, strerror(code));
}

bool floe_fail_with(GError **error, const GError *cause)
{
    g_propagate_error(error, g_error_copy(cause));
    return false;
}
