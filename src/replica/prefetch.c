/* `prefetch`: catches up with the primary, then copies what is not yet local. */
#include "src/replica/copier.h"
#include "src/replica/follower.h"
#include "src/replica/health.h"
#include "src/replica/service.h"

#define PROGRESS_EVERY_MS 200
/* How often a table may move on under a copy that has failed. */
#define MAX_ROUNDS 6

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

struct run {
    floe_replica *replica;
    const struct floe_client *client;
    enum floe_history history;
    floe_copier *copier;
};

static bool copy(const struct run *run, const GPtrArray *due, const GPtrArray *tables)
{
    floe_copier_offer(run->copier, due);
    while (!floe_copier_wait(run->copier, PROGRESS_EVERY_MS)) {
        floe_follower_refresh(run->replica->follower);
        g_autoptr(json_t) report = floe_tables_sum_up(run->replica, tables, run->history);
        if (!run->client->progress(run->client->data, report))
            return false;
    }
    return true;
}

static bool has_lost_files(const struct run *run, const GPtrArray *tables)
{
    for (guint i = 0; i < tables->len; i++) {
        g_autoptr(GError) error = NULL;
        floe_copier_outcome(run->copier, ((const floe_table *)tables->pdata[i])->inode, &error);
        if (error && error->code == ENOENT)
            return true;
    }
    return false;
}

/* The tables, as they are now, that have moved on from a copy which failed or
 * which fell short of the version that the catalog named at the start. */
static GPtrArray *find_due(const struct run *run, const GPtrArray *tables)
{
    GPtrArray *due = g_ptr_array_new_with_free_func((GDestroyNotify)floe_table_free);
    for (guint i = 0; i < tables->len; i++) {
        const floe_table *first = tables->pdata[i];
        g_autoptr(GError) error = NULL;
        uint64_t tried = floe_copier_outcome(run->copier, first->inode, &error);
        g_autoptr(floe_table) table = floe_table_load(run->replica->index, first->inode, NULL);
        if (table && table->candidate != FLOE_TABLE_DROP && table->candidate > tried &&
            (error || tried < first->newest))
            g_ptr_array_add(due, g_steal_pointer(&table));
    }
    return due;
}

static bool copy_all(const struct run *run, const GPtrArray *tables)
{
    bool is_heard = copy(run, tables, tables);
    for (int round = 1; is_heard && round < MAX_ROUNDS; round++) {
        /* A file that the newest version no longer reaches has merely expired. */
        if (has_lost_files(run, tables))
            floe_follower_poll(run->replica->follower, NULL);
        g_autoptr(GPtrArray) due = find_due(run, tables);
        if (due->len == 0)
            break;
        is_heard = copy(run, due, tables);
    }
    return is_heard;
}

static void report_failures(const struct run *run, const GPtrArray *tables, json_t *answer)
{
    for (guint i = 0; i < tables->len; i++) {
        const floe_table *table = tables->pdata[i];
        g_autofree char *name = floe_replica_table_name(run->replica, table);
        g_autofree char *load =
            floe_health_error(run->replica->health, table->inode, FLOE_CONCERN_LOAD);
        g_autoptr(GError) error = NULL;
        uint64_t tried = floe_copier_outcome(run->copier, table->inode, &error);
        if (load)
            floe_answer_add(answer, "errors", "%s: %s", name, load);
        if (error)
            floe_answer_add(answer, "errors", "%s: %s", name, error->message);
        else if (!load && tried == 0)
            floe_answer_add(answer, "errors", "%s: it has no version to copy yet", name);
    }
}

void floe_serve_prefetch(floe_replica *replica, const json_t *request,
                         const struct floe_client *client, json_t *answer)
{
    if (!catch_up(replica, answer))
        return;
    g_autoptr(GPtrArray) tables = floe_request_tables(replica, request, answer);
    if (!tables)
        return;
    enum floe_history history = floe_request_history(request);
    g_autoptr(floe_copier) copier = floe_copier_new(replica, FLOE_PRIORITY_PREFETCH, history);
    int64_t bwlimit = floe_json_integer(request, "bwlimit", 0);
    if (bwlimit > 0)
        floe_copier_limit(copier, (uint64_t)bwlimit);
    struct run run = {replica, client, history, copier};
    if (!copy_all(&run, tables))
        return;
    report_failures(&run, tables, answer);
    json_object_set_new(answer, "copied", floe_tables_sum_up(replica, tables, history));
    floe_health_save(replica->health);
}
