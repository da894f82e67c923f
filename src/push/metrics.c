#include "src/push/metrics.h"

#include "src/base/exposition.h"
#include "src/base/metrics.h"
#include "src/http/traffic.h"

#include <math.h>

/* Of one table at one target. Times are 0 for never. */
struct standing {
    int64_t behind_ms;  /* when the oldest commit that the target lacks was seen */
    int64_t waiting_ms; /* the same among those that no delivery has taken on */
    bool is_failing;
};

struct floe_push_figures {
    const GPtrArray *couriers;
    const struct floe_push_config *config;
    floe_metrics *server;
    pthread_mutex_t lock;  /* guards the rest */
    GHashTable *standings; /* labels -> struct standing */
    int64_t polled_ms;     /* of the last good poll */
    bool is_poll_failing;
};

/* Two sections may have one URI at different endpoints. */
static char *label_of(const floe_courier *courier)
{
    const struct floe_destination *destination = courier->destination;
    return floe_metric_label("target", destination->name ? destination->name : destination->uri);
}

static char *labels_of(const floe_push_figures *figures, const floe_courier *courier,
                       const char *path)
{
    g_autofree char *target = label_of(courier);
    g_autofree char *table =
        floe_metric_label("table", *path ? path : figures->config->origin->name);
    return g_strjoin(",", target, table, NULL);
}

/* With the lock held. */
static struct standing *standing_of(floe_push_figures *figures, const floe_courier *courier,
                                    const char *path)
{
    g_autofree char *labels = labels_of(figures, courier, path);
    struct standing *standing = g_hash_table_lookup(figures->standings, labels);
    if (!standing) {
        standing = g_new0(struct standing, 1);
        g_hash_table_insert(figures->standings, g_steal_pointer(&labels), standing);
    }
    return standing;
}

void floe_push_figures_note_poll(floe_push_figures *figures, bool has_failed)
{
    if (!figures)
        return;
    FLOE_LOCK(&figures->lock);
    figures->is_poll_failing = has_failed;
    if (!has_failed)
        figures->polled_ms = floe_now_ms();
}

void floe_push_figures_note_commit(floe_push_figures *figures, const floe_courier *courier,
                                   const char *path)
{
    if (!figures)
        return;
    FLOE_LOCK(&figures->lock);
    struct standing *standing = standing_of(figures, courier, path);
    if (standing->waiting_ms == 0)
        standing->waiting_ms = floe_now_ms();
    if (standing->behind_ms == 0)
        standing->behind_ms = standing->waiting_ms;
}

void floe_push_figures_note_start(floe_push_figures *figures, const floe_courier *courier,
                                  const char *path)
{
    if (!figures)
        return;
    FLOE_LOCK(&figures->lock);
    standing_of(figures, courier, path)->waiting_ms = 0;
}

void floe_push_figures_note_end(floe_push_figures *figures, const floe_courier *courier,
                                const char *path, bool has_failed)
{
    if (!figures)
        return;
    FLOE_LOCK(&figures->lock);
    struct standing *standing = standing_of(figures, courier, path);
    standing->is_failing = has_failed;
    if (!has_failed)
        standing->behind_ms = standing->waiting_ms;
}

void floe_push_figures_forget(floe_push_figures *figures, const floe_courier *courier,
                              const char *path)
{
    if (!figures)
        return;
    g_autofree char *labels = labels_of(figures, courier, path);
    FLOE_LOCK(&figures->lock);
    g_hash_table_remove(figures->standings, labels);
}

/* As for a mount, a source that is silent may have committed since it last answered. */
static double silence_s(const floe_push_figures *figures)
{
    if (figures->polled_ms == 0)
        return INFINITY;
    int64_t silence_ms = floe_now_ms() - figures->polled_ms;
    bool is_silent = figures->is_poll_failing || silence_ms > 2 * figures->config->interval_ms;
    return is_silent ? (double)silence_ms / 1000 : 0;
}

static void write_tables(floe_push_figures *figures, GString *out)
{
    static const struct floe_metric
        source = {"push_source_failing", "Whether the last poll failed, or missed tables."},
        lag = {"push_lag_seconds", "How long the target's table may have been behind the source."},
        failing = {"push_failing", "Whether the table's last push to the target failed."};
    g_autoptr(GString) failures = g_string_new(NULL);
    FLOE_LOCK(&figures->lock);
    floe_metric_write(out, source, figures->is_poll_failing);
    floe_metric_declare(out, lag);
    floe_metric_declare(failures, failing);
    GHashTableIter standings;
    g_hash_table_iter_init(&standings, figures->standings);
    for (void *labels, *value; g_hash_table_iter_next(&standings, &labels, &value);) {
        const struct standing *standing = value;
        int64_t behind_ms = standing->behind_ms > 0 ? floe_now_ms() - standing->behind_ms : 0;
        floe_metric_sample(out, lag, labels, MAX((double)behind_ms / 1000, silence_s(figures)));
        floe_metric_sample(failures, failing, labels, standing->is_failing);
    }
    g_string_append(out, failures->str);
}

static void write_targets(const GPtrArray *couriers, GString *out)
{
    static const struct floe_metric metrics[] = {
        {"push_backlog_files", "Files that pushes under way have still to copy."},
        {"push_backlog_bytes", "Bytes of those files."},
        {"push_copied_files_total", "Files copied to the target."},
        {"push_copied_bytes_total", "Bytes copied to the target."},
    };
    for (size_t metric = 0; metric < G_N_ELEMENTS(metrics); metric++) {
        floe_metric_declare(out, metrics[metric]);
        for (guint i = 0; i < couriers->len; i++) {
            const floe_courier *courier = couriers->pdata[i];
            const struct floe_traffic *traffic = &courier->traffic;
            uint64_t values[] = {traffic->files_owed, traffic->bytes_owed, traffic->files_sent,
                                 traffic->bytes_sent};
            g_autofree char *label = label_of(courier);
            floe_metric_sample(out, metrics[metric], label, (double)values[metric]);
        }
    }
}

static void scrape(void *data, GString *out)
{
    floe_push_figures *figures = data;
    const GPtrArray *couriers = figures->couriers;
    g_autofree floe_http **engines = g_new(floe_http *, couriers->len + 1);
    engines[0] = floe_stores_http(figures->config->origin->stores);
    for (guint i = 0; i < couriers->len; i++)
        engines[i + 1] = floe_stores_http(((floe_courier *)couriers->pdata[i])->stores);
    floe_traffic_write(out, engines, couriers->len + 1);
    write_targets(couriers, out);
    write_tables(figures, out);
}

floe_push_figures *floe_push_figures_serve(const GPtrArray *couriers, const char *address,
                                           GError **error)
{
    g_autoptr(floe_push_figures) figures = g_new0(floe_push_figures, 1);
    figures->couriers = couriers;
    figures->config = ((floe_courier *)couriers->pdata[0])->config;
    pthread_mutex_init(&figures->lock, NULL);
    figures->standings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    figures->server = floe_metrics_listen(address, scrape, figures, error);
    return figures->server ? g_steal_pointer(&figures) : NULL;
}

void floe_push_figures_free(floe_push_figures *figures)
{
    g_clear_pointer(&figures->server, floe_metrics_free);
    g_hash_table_unref(figures->standings);
    pthread_mutex_destroy(&figures->lock);
    g_free(figures);
}
