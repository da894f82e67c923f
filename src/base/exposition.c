#include "src/base/exposition.h"

#include "src/base/log.h"

#include <math.h>

#define PREFIX "floefs_"

void floe_metric_declare(GString *out, struct floe_metric metric)
{
    g_string_append_printf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", metric.name,
                           metric.help, metric.name,
                           g_str_has_suffix(metric.name, "_total") ? "counter" : "gauge");
}

void floe_metric_sample(GString *out, struct floe_metric metric, const char *labels, double value)
{
    char number[G_ASCII_DTOSTR_BUF_SIZE] = "+Inf";
    if (isfinite(value))
        g_ascii_formatd(number, sizeof number, "%.16g", value);
    g_string_append_printf(out, PREFIX "%s%s%s%s %s\n", metric.name, labels ? "{" : "",
                           labels ? labels : "", labels ? "}" : "", number);
}

void floe_metric_write(GString *out, struct floe_metric metric, double value)
{
    floe_metric_declare(out, metric);
    floe_metric_sample(out, metric, NULL, value);
}

char *floe_metric_label(const char *name, const char *value)
{
    g_autofree char *printable = floe_printable(value);
    g_autoptr(GString) escaped = g_string_new(printable);
    g_string_replace(escaped, "\\", "\\\\", 0);
    g_string_replace(escaped, "\"", "\\\"", 0);
    return g_strdup_printf("%s=\"%s\"", name, escaped->str);
}
