/* Prometheus's text format. A metric is declared once, and all its samples follow. */
#pragma once

#include <glib.h>

/* The name leaves out "floefs_". A metric is a counter if its name ends in "_total", and
 * else a gauge. `help` is one line with no backslash. */
struct floe_metric {
    const char *name;
    const char *help;
};

void floe_metric_declare(GString *out, struct floe_metric metric);

/* `labels` is NULL, or what floe_metric_label made, or several of those joined by commas. */
void floe_metric_sample(GString *out, struct floe_metric metric, const char *labels, double value);

/* Both, for a metric with no labels. */
void floe_metric_write(GString *out, struct floe_metric metric, double value);

/* `value` may be any bytes, and is spelled as in the log. */
char *floe_metric_label(const char *name, const char *value);
