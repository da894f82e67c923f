/* `status`, which answers from the cache and never asks the primary. */
#include "src/replica/follower.h"
#include "src/replica/health.h"
#include "src/replica/service.h"

#include <inttypes.h>

/* A string, because JavaScript and jq round a 64-bit number. */
static json_t *snapshot_to_json(const floe_version *version)
{
    if (!version || version->snapshot_id == FLOE_NO_SNAPSHOT)
        return json_null();
    return json_sprintf("%" PRId64, version->snapshot_id);
}

static json_t *metadata_path_to_json(floe_replica *replica, floe_txn *txn, uint64_t version)
{
    if (version == 0)
        return json_null();
    g_autofree char *relative = floe_node_path(txn, version);
    const char *mountpoint = replica->config.mountpoint;
    g_autofree char *path = g_build_filename(mountpoint ? mountpoint : "", relative, NULL);
    return floe_json_text(path);
}

static json_t *describe(floe_replica *replica, const floe_table *table, enum floe_history history,
                        const char *poll_error)
{
    /* Until a table shows a version, the one that it is copying stands in. */
    uint64_t visible = table->state == FLOE_TABLE_SHOWN ? table->published : 0;
    struct floe_tally tally =
        floe_table_tally(replica, table->inode, visible ? visible : table->candidate, history);
    g_autofree char *name = floe_replica_table_name(replica, table);
    g_autofree char *error = floe_health_error(replica->health, table->inode, FLOE_CONCERN_READ);

    g_autoptr(floe_txn) txn = floe_index_read(replica->index);
    g_autoptr(floe_version) version = floe_version_get(txn, visible, NULL);
    g_autoptr(floe_version) newest = floe_version_get(txn, table->newest, NULL);
    double lag_s = floe_follower_lag_s(replica->follower, txn, table);
    json_t *object = json_pack("{sososo}", "name", floe_json_text(name), "snapshot_id",
                               snapshot_to_json(version), "version",
                               version ? json_integer((json_int_t)version->number) : json_null());
    json_object_set_new(object, "primary_snapshot_id", snapshot_to_json(newest));
    floe_tally_to_json(&tally, object);
    json_object_set_new(object, "offline_ready",
                        json_boolean(visible && floe_tally_is_complete(&tally)));
    uint64_t complete = visible && tally.current_is_local ? visible : table->complete;
    /* It was complete once, and has been damaged since. */
    if (complete == visible && tally.is_planned && !tally.current_is_local)
        complete = 0;
    json_object_set_new(object, "complete_metadata", metadata_path_to_json(replica, txn, complete));
    json_object_set_new(object, "lag_seconds", lag_s >= 0 ? json_real(lag_s) : json_null());
    json_object_set_new(object, "error", floe_json_text(error ? error : poll_error));
    return object;
}

void floe_serve_status(floe_replica *replica, const json_t *request,
                       const struct floe_client *client, json_t *answer)
{
    g_autofree char *poll_error = floe_follower_error(replica->follower);
    g_autoptr(GPtrArray) tables = floe_request_tables(replica, request, answer);
    if (!tables)
        return;
    enum floe_history history = floe_request_history(request);
    json_t *rows = json_array();
    for (guint i = 0; i < tables->len; i++)
        json_array_append_new(rows, describe(replica, tables->pdata[i], history, poll_error));

    const struct floe_replica_config *config = &replica->config;
    json_object_set_new(answer, "status",
                        json_pack("{sososososo}", "source", floe_json_text(config->catalog.source),
                                  "cache", floe_json_text(config->cache_folder), "mountpoint",
                                  floe_json_text(config->mountpoint), "error",
                                  floe_json_text(poll_error), "tables", rows));
}
