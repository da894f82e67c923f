/* `floefs status --check`. */
#include "src/base/log.h"
#include "src/cli/commands/status.h"
#include "src/cli/overview.h"
#include "src/cli/term/progress.h"

#include <stdio.h>

/* An outage makes every table late. */
#define MAX_LINES 20

/* Returns the longest lag that is known. */
static double check_lags(const json_t *tables, double limit_s, GPtrArray *problems)
{
    double longest_s = 0;
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i),
                     *lag = json_object_get(table, "lag_seconds");
        g_autofree char *name = floe_overview_name(table);
        if (!json_is_number(lag))
            g_ptr_array_add(
                problems,
                g_strdup_printf(
                    "%s: its lag is unknown, since no poll of the primary has wholly succeeded",
                    name));
        else if (limit_s > 0 && json_number_value(lag) > limit_s)
            g_ptr_array_add(problems,
                            g_strdup_printf("%s: its lag of %.1fs is over --max-lag (%gs)", name,
                                            json_number_value(lag), limit_s));
        longest_s = MAX(longest_s, json_number_value(lag));
    }
    return longest_s;
}

enum floe_exit floe_status_check(const floe_options *options)
{
    g_auto(floe_overview) overview = floe_overview_take(options, false);
    g_autoptr(GPtrArray) problems = floe_overview_problems(&overview);
    if (problems->len == 0 && json_array_size(overview.statuses) == 0)
        g_ptr_array_add(problems, g_strdup("nothing is mounted"));
    g_autoptr(json_t) tables = floe_overview_tables(&overview);
    double lag_s = check_lags(tables, (double)options->max_lag_ms / 1000, problems);

    for (guint i = 0; i < MIN(problems->len, MAX_LINES); i++)
        floe_log("%s", (char *)problems->pdata[i]);
    if (problems->len > MAX_LINES)
        floe_log("and %u more", problems->len - MAX_LINES);
    if (options->json)
        floe_overview_print_json(&overview, JSON_INDENT(2));
    else if (problems->len == 0)
        printf("ok: %s, no error, lag %s\n",
               floe_count_words(json_array_size(tables), "table").text,
               floe_duration_words(lag_s).text);
    return problems->len == 0 ? FLOE_EXIT_DONE : FLOE_EXIT_FAILED;
}
