/* `prefetch`: catches up with the primary, then copies what is not yet local. */
#include "src/replica/copier.h"
#include "src/replica/follower.h"
#include "src/replica/health.h"
#include "src/replica/service.h"

#define PROGRESS_EVERY_MS 200

static json_t *sum_up(floe_replica *replica, const GPtrArray *tables, enum floe_history history)
{
    struct floe_tally sum = {.is_planned = true};
    for (guint i = 0; i < tables->len; i++) {
        const floe_table *table = tables->pdata[i];
        if (table->published == 0)
            continue;
        struct floe_tally tally =
            floe_health_tally(replica->health, table->inode, table->published, history);
        sum.files_total += tally.files_total;
        sum.files_local += tally.files_local;
        sum.bytes_total += tally.bytes_total;
        sum.bytes_local += tally.bytes_local;
        sum.is_planned &= tally.is_planned;
    }
    json_t *report = json_pack("{sI}", "tables", (json_int_t)tables->len);
    floe_tally_to_json(&sum, report);
    return report;
}

/* A replica that is already whole stays so with its primary gone. */
static bool catch_up(floe_replica *replica, json_t *answer)
{
    g_autoptr(GError) error = NULL;
    if (floe_follower_poll(replica->follower, &error)) {
        g_autofree char *gap = floe_follower_error(replica->follower);
        if (gap)
            floe_answer_add(answer, "errors", "tables may be missing: %s", gap);
        return true;
    }
    if (error->code == ECANCELED || !floe_replica_has_published(replica)) {
        floe_answer_add(answer, "errors", "%s", error->message);
        return false;
    }
    floe_answer_add(answer, "warnings", "cannot look for newer commits: %s", error->message);
    return true;
}

static void report_failures(floe_replica *replica, floe_copier *copier, const GPtrArray *tables,
                            json_t *answer)
{
    for (guint i = 0; i < tables->len; i++) {
        const floe_table *table = tables->pdata[i];
        g_autofree char *name = floe_replica_table_name(replica, table);
        g_autofree char *load = floe_health_error(replica->health, table->inode, FLOE_CONCERN_LOAD);
        g_autofree char *copy =
            table->published || !load ? floe_copier_error(copier, table->inode) : NULL;
        if (load)
            floe_answer_add(answer, "errors", "%s: %s", name, load);
        if (copy)
            floe_answer_add(answer, "errors", "%s: %s", name, copy);
    }
}

void floe_serve_prefetch(floe_replica *replica, const json_t *request,
                         const struct floe_client *client, json_t *answer)
{
    if (!catch_up(replica, answer))
        return;
    enum floe_history history = floe_request_history(replica, request);
    g_autoptr(GPtrArray) tables = floe_replica_tables(replica, floe_request_path(request));
    g_autoptr(floe_copier) copier = floe_copier_new(replica, FLOE_PRIORITY_PREFETCH, history);
    for (guint i = 0; i < tables->len; i++) {
        const floe_table *table = tables->pdata[i];
        if (table->published != 0)
            floe_copier_offer(copier, table->inode, table->published);
    }
    while (!floe_copier_wait(copier, PROGRESS_EVERY_MS)) {
        g_autoptr(json_t) report = sum_up(replica, tables, history);
        if (!client->progress(client->data, report))
            return;
    }
    report_failures(replica, copier, tables, answer);
    json_object_set_new(answer, "copied", sum_up(replica, tables, history));
    floe_health_save(replica->health);
}
