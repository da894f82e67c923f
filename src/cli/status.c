/* `floefs status`. */
#include "base/log.h"
#include "src/cli/commands.h"
#include "src/cli/mounts.h"
#include "src/cli/progress.h"
#include "src/cli/target.h"
#include "src/cli/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static const char *const headings[] = {"TABLE", "SNAPSHOT", "PRIMARY", "LAG",
                                       "LOCAL", "FILES",    "SIZE",    "OFFLINE"};
#define COLUMNS G_N_ELEMENTS(headings)

static char *text_of(const json_t *object, const char *key)
{
    const char *text = floe_json_string(object, key);
    return floe_printable(text ? text : "-");
}

static void add_row(GPtrArray *cells, const json_t *table)
{
    const json_t *lag = json_object_get(table, "lag_seconds");
    const char *more = json_is_true(json_object_get(table, "planned")) ? "" : "+";
    g_ptr_array_add(cells, text_of(table, "name"));
    g_ptr_array_add(cells, text_of(table, "snapshot_id"));
    g_ptr_array_add(cells, text_of(table, "primary_snapshot_id"));
    g_ptr_array_add(
        cells,
        g_strdup(json_is_number(lag) ? floe_duration_words(json_number_value(lag)).text : "-"));
    g_ptr_array_add(cells, g_strdup_printf("%d%%", floe_percent_local(table)));
    g_ptr_array_add(cells, g_strdup_printf("%" PRIu64 "/%" PRIu64 "%s",
                                           floe_report_count(table, "files_local"),
                                           floe_report_count(table, "files_total"), more));
    g_ptr_array_add(
        cells,
        g_strconcat(floe_size_words(floe_report_count(table, "bytes_total")).text, more, NULL));
    g_ptr_array_add(
        cells, g_strdup(json_is_true(json_object_get(table, "offline_ready")) ? "ready" : "no"));
}

static void print_cells(const GPtrArray *cells)
{
    long widths[COLUMNS] = {0};
    for (guint i = 0; i < cells->len; i++)
        widths[i % COLUMNS] = MAX(widths[i % COLUMNS], g_utf8_strlen(cells->pdata[i], -1));
    for (guint i = 0; i < cells->len; i++) {
        const char *cell = cells->pdata[i];
        if (i % COLUMNS == COLUMNS - 1)
            printf("%s\n", cell);
        else
            printf("%s%*s", cell, (int)(widths[i % COLUMNS] - g_utf8_strlen(cell, -1) + 2), "");
    }
}

/* The primary's own trouble shows on every table, and is printed once. */
static void print_notes(const json_t *status)
{
    const json_t *tables = json_object_get(status, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        g_autofree char *name = text_of(table, "name");
        g_autofree char *error = text_of(table, "error");
        g_autofree char *complete = text_of(table, "complete_metadata");
        if (floe_json_string(table, "complete_metadata") &&
            !json_is_true(json_object_get(table, "offline_ready")))
            printf("%s: the last version whose current snapshot is local is %s\n", name, complete);
        if (floe_json_string(table, "error") &&
            !json_equal(json_object_get(table, "error"), json_object_get(status, "error")))
            printf("%s: %s\n", name, error);
    }
    g_autofree char *error = text_of(status, "error");
    if (floe_json_string(status, "error"))
        printf("primary: %s\n", error);
}

static void print_for_people(const json_t *status)
{
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < COLUMNS; i++)
        g_ptr_array_add(cells, g_strdup(headings[i]));
    const json_t *tables = json_object_get(status, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++)
        add_row(cells, json_array_get(tables, i));
    print_cells(cells);
    print_notes(status);
}

static void print_json(const json_t *json)
{
    g_autofree char *text = json_dumps(json, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    g_autofree char *printable = floe_printable_json(text);
    puts(printable);
}

/* NULL once the failure has been reported. */
static json_t *status_of(const floe_options *options, const char *path)
{
    g_autoptr(json_t) request = json_pack("{ss}", "command", "status");
    g_autoptr(json_t) answer =
        floe_target_call(path, &(struct floe_call){.options = options, .request = request});
    return floe_answer_report(answer) ? json_incref(json_object_get(answer, "status")) : NULL;
}

static void gather_tables(json_t *all, const json_t *status)
{
    const json_t *tables = json_object_get(status, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        json_t *table = json_array_get(tables, i);
        json_object_set(table, "mountpoint", json_object_get(status, "mountpoint"));
        json_array_append(all, table);
    }
}

static enum floe_exit show_every_mount(const floe_options *options)
{
    g_autoptr(GPtrArray) mountpoints = floe_mounts_list();
    g_autoptr(json_t) all = json_pack("{s[]}", "tables");
    enum floe_exit code = FLOE_EXIT_DONE;
    unsigned shown = 0;
    for (guint i = 0; i < mountpoints->len; i++) {
        g_autofree char *cache_folder = floe_mount_cache_folder(mountpoints->pdata[i]);
        if (cache_folder ? access(cache_folder, X_OK) != 0 : errno == EACCES)
            continue; /* another user's */
        g_autoptr(json_t) status = status_of(options, mountpoints->pdata[i]);
        if (!status) {
            code = FLOE_EXIT_FAILED;
        } else if (options->json) {
            gather_tables(json_object_get(all, "tables"), status);
        } else {
            g_autofree char *mountpoint = text_of(status, "mountpoint");
            g_autofree char *source = text_of(status, "source");
            printf("%s%s on %s\n", shown++ > 0 ? "\n" : "", source, mountpoint);
            print_for_people(status);
        }
    }
    if (options->json)
        print_json(all);
    else if (shown == 0)
        printf("Nothing is mounted. For a replica with no mount: floefs status SOURCE\n");
    return code;
}

enum floe_exit floe_command_status(const floe_options *options)
{
    if (options->operands->len == 0 && options->cache) {
        floe_log("usage: floefs status SOURCE --cache DIR");
        return FLOE_EXIT_USAGE;
    }
    if (options->operands->len == 0)
        return show_every_mount(options);
    g_autoptr(json_t) status = status_of(options, options->operands->pdata[0]);
    if (!status)
        return FLOE_EXIT_FAILED;
    if (options->json)
        print_json(status);
    else
        print_for_people(status);
    return FLOE_EXIT_DONE;
}
