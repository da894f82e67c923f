#include "src/replica/replica.h"

#include "src/plan/keys.h"
#include "src/replica/copier.h"
#include "src/replica/follower.h"
#include "src/replica/health.h"

static struct floe_key setting_key(const char *name)
{
    struct floe_key key = floe_key_of(FLOE_KEY_SETTING);
    floe_key_add(&key, floe_span_of_string(name));
    return key;
}

char *floe_setting_get(floe_txn *txn, const char *name)
{
    struct floe_span value;
    return floe_txn_get(txn, setting_key(name), &value) ? floe_span_to_string(value) : NULL;
}

void floe_setting_put(floe_txn *txn, const char *name, const char *value)
{
    /* A commit that changes nothing costs no sync, and works on a full disk. */
    g_autofree char *old = floe_setting_get(txn, name);
    if (g_strcmp0(old, value) != 0)
        floe_txn_put(txn, setting_key(name), floe_span_of_string(value));
}

static bool claim_cache(floe_replica *replica, GError **error)
{
    struct floe_replica_config *config = &replica->config;
    g_autoptr(floe_txn) txn = floe_index_write(replica->index);
    g_autofree char *source = floe_setting_get(txn, "source");
    if (source && !g_str_equal(source, config->catalog.source))
        return floe_fail(error, EEXIST, "cache %s is the replica of %s; choose another --cache",
                         config->cache_folder, source);
    if (!source) {
        floe_setting_put(txn, "source", config->catalog.source);
        floe_node_put(txn, &(floe_node){.type = FLOE_NODE_FOLDER});
    }

    g_autofree char *history = floe_setting_get(txn, "history");
    if (!config->only_looks)
        floe_setting_put(txn, "history", config->history == FLOE_HISTORY_ALL ? "all" : "current");
    else if (!config->has_history && g_strcmp0(history, "current") == 0)
        config->history = FLOE_HISTORY_CURRENT;
    return floe_txn_commit(txn, error);
}

static bool open_cache(floe_replica *replica, GError **error)
{
    g_autoptr(GError) cause = NULL;
    replica->cache = floe_cache_open(replica->config.cache_folder, &cause);
    if (!replica->cache)
        return floe_fail(error, cause->code, "%s; %schoose another --cache", cause->message,
                         cause->code == EBUSY ? "unmount or stop that one, or " : "");
    replica->index = floe_cache_index(replica->cache);
    return claim_cache(replica, error);
}

floe_replica *floe_replica_open(const struct floe_replica_config *config, GError **error)
{
    g_autoptr(floe_replica) replica = g_new0(floe_replica, 1);
    replica->config = *config;
    if (!open_cache(replica, error))
        return NULL;
    replica->scope = floe_source_scope(config->catalog.source);
    replica->stores = floe_stores_new(config->catalog.settings, config->catalog.timeout_ms);
    replica->config.catalog.stores = replica->stores;
    replica->catalog = floe_catalog_new(&replica->config.catalog);
    struct floe_locator locator = {replica->scope, config->remaps, config->remap_count};
    replica->plan = floe_plan_new(replica->cache, replica->stores, locator, config->root);
    replica->health = floe_health_new(replica);
    if (config->background)
        replica->copier = floe_copier_new(replica, FLOE_PRIORITY_BACKGROUND, config->history);
    replica->follower = floe_follower_new(replica);
    return g_steal_pointer(&replica);
}

void floe_replica_interrupt(floe_replica *replica)
{
    replica->stopping = true;
    floe_stores_cancel(replica->stores);
}

static void stop_parts(floe_replica *replica)
{
    floe_replica_interrupt(replica);
    floe_follower_stop(replica->follower);
    floe_scheduler_drain(replica->plan->scheduler);
    g_clear_pointer(&replica->copier, floe_copier_free);
    floe_plan_free(replica->plan);
    floe_follower_free(replica->follower);
    floe_health_free(replica->health);
    replica->catalog->free(replica->catalog);
    floe_stores_free(replica->stores);
}

void floe_replica_close(floe_replica *replica)
{
    if (replica->plan)
        stop_parts(replica);
    if (replica->cache && !floe_replica_has_published(replica))
        floe_cache_abandon(replica->cache);
    g_clear_pointer(&replica->cache, floe_cache_close);
    g_free(replica->scope);
    g_free(replica);
}

GPtrArray *floe_replica_tables(floe_replica *replica, const char *path)
{
    g_autoptr(floe_txn) txn = floe_index_read(replica->index);
    return floe_table_list(txn, path);
}

bool floe_replica_has_published(floe_replica *replica)
{
    g_autoptr(floe_txn) txn = floe_index_read(replica->index);
    g_autoptr(GPtrArray) tables = floe_table_list(txn, "");
    for (guint i = 0; i < tables->len; i++) {
        if (((floe_table *)tables->pdata[i])->last_number > 0)
            return true;
    }
    /* In doubt the answer is yes: no is a reason to remove the cache. */
    return !floe_txn_check(txn, NULL);
}

char *floe_replica_table_name(const floe_replica *replica, const floe_table *table)
{
    return *table->path ? g_strdup(table->path)
                        : floe_source_table_name(replica->config.catalog.source);
}
