#include "src/replica/sync/stage.h"

#include "src/replica/health.h"
#include "src/replica/index/drop.h"
#include "src/replica/index/retained.h"
#include "src/replica/settings.h"
#include "src/replica/sync/publisher.h"
#include "src/replica/upkeep/retention.h"

#define REBUILD_MS 300000

static const char *at_of(const floe_replica *replica)
{
    return replica->config.catalog.at.text;
}

static bool searches_at(const floe_replica *replica)
{
    return *at_of(replica) && !replica->catalog->handles_at;
}

/* A table that has found its point stays there, whatever the catalog says. */
static bool is_pinned(const floe_replica *replica, floe_txn *txn, const floe_table *table)
{
    g_autoptr(floe_version) newest =
        searches_at(replica) ? floe_version_get(txn, table->newest, NULL) : NULL;
    return newest && g_str_equal(newest->at, at_of(replica)) &&
           newest->flags & FLOE_VERSION_LOADED && !*newest->absence;
}

static bool is_version(floe_txn *txn, uint64_t inode, const floe_version *request)
{
    g_autoptr(floe_version) version = floe_version_get(txn, inode, NULL);
    return version && floe_version_same_request(version, request);
}

static void stage_version(const floe_replica *replica, floe_txn *txn, floe_table *table,
                          const struct floe_catalog_entry *entry)
{
    g_autofree char *uri = floe_locator_remap(&replica->loader->locator, entry->metadata_uri);
    floe_version request = {.flags = searches_at(replica) ? FLOE_VERSION_SEARCHES_AT : 0,
                            .uri = uri,
                            .stamp = entry->stamp ? entry->stamp : "",
                            .overrides = entry->overrides,
                            .at = (char *)at_of(replica)};
    if (is_version(txn, table->newest, &request))
        return;
    /* After a stale answer or a passing absence, the version that it had is still good. */
    uint64_t had = table->candidate == FLOE_TABLE_DROP ? table->published : table->candidate;
    table->newest = is_version(txn, had, &request) ? had : floe_version_stage(txn, table, &request);
    floe_table_put(txn, table);
}

struct staging {
    floe_replica *replica;
    floe_txn *txn;
    const floe_listing *listing;
    int64_t now_ms; /* by the retention's clock */
    bool is_following;
    bool shows_at_once;
    floe_inode_set *listed;
};

/* A table that is rebuilt leaves its name for a moment, and the next is as old as the name. The
 * names of temporary tables are free for most of the time. */
static void note_appearance(const struct staging *staging, const floe_table *table)
{
    struct floe_presence presence = floe_presence_get(staging->txn, table->inode);
    int64_t stay_ms = presence.left_ms - presence.appeared_ms;
    if (table->newest != 0 && staging->now_ms - presence.left_ms < MAX(stay_ms, REBUILD_MS))
        return;
    presence = (struct floe_presence){.appeared_ms = staging->now_ms,
                                      .was_followed = staging->is_following};
    floe_presence_put(staging->txn, table->inode, &presence);
}

static void note_absence(const struct staging *staging, const floe_table *table)
{
    bool has_ref =
        !staging->replica->config.catalog.filter.has_ref_folders ||
        g_ptr_array_find_with_equal_func(staging->listing->groups, table->group, g_str_equal, NULL);
    struct floe_presence presence = floe_presence_get(staging->txn, table->inode);
    presence.left_ms = staging->now_ms;
    presence.left_flags = has_ref ? 0 : FLOE_DROP_EXEMPT;
    if (floe_presence_is_temporary(&presence, staging->now_ms))
        presence.left_flags |= FLOE_DROP_TEMPORARY;
    floe_presence_put(staging->txn, table->inode, &presence);

    /* The catalog had named a dropped table again, at a version that could not be shown. What the
     * replica has of it was the only copy until now, so its retention starts again. */
    struct floe_drop drop;
    if (table->state == FLOE_TABLE_DROPPED &&
        floe_drop_get(staging->txn, table->published, &drop)) {
        drop.weighed_ms = staging->now_ms;
        floe_drop_put(staging->txn, &drop);
    }
}

static void stage_entry(const struct staging *staging, floe_table *table,
                        const struct floe_catalog_entry *entry)
{
    floe_replica *replica = staging->replica;
    floe_inode_set_add(staging->listed, table->inode);
    const char *group = entry->group ? entry->group : "";
    bool shows = table->newest == 0 && table->state == FLOE_TABLE_WAITING &&
                 (staging->shows_at_once || !*table->path);
    if (shows || !g_str_equal(group, table->group)) {
        g_free(table->group);
        table->group = g_strdup(group);
        table->state = shows ? FLOE_TABLE_SHOWN : table->state;
        floe_table_put(staging->txn, table);
    }
    if (is_pinned(replica, staging->txn, table))
        return;
    if (!entry->error) {
        if (table->newest == 0 || table->newest == FLOE_TABLE_DROP)
            note_appearance(staging, table);
        stage_version(replica, staging->txn, table, entry);
    }
    floe_publisher_note_answer(replica->publisher, table->inode, entry->error ? 0 : table->newest);
    g_autoptr(floe_version) aim = floe_publisher_aim(replica, staging->txn, table);
    if (entry->error || (aim && table->newest == table->candidate))
        floe_health_report(replica->health, table->inode, FLOE_CONCERN_LOAD, entry->error);
}

/* A table that the options leave out was not looked for, and so is not dropped. */
static void stage_drops(const struct staging *staging, const GArray *known)
{
    for (guint i = 0; i < known->len; i++) {
        uint64_t inode = g_array_index(known, uint64_t, i);
        if (floe_inode_set_has(staging->listed, inode))
            continue;
        g_autoptr(floe_table) table = floe_table_get(staging->txn, inode, NULL);
        if (!table || !floe_replica_wants(staging->replica, table) || !*table->path ||
            is_pinned(staging->replica, staging->txn, table))
            continue;
        floe_publisher_note_answer(staging->replica->publisher, inode, FLOE_TABLE_DROP);
        if (table->newest == FLOE_TABLE_DROP)
            continue;
        note_absence(staging, table);
        floe_health_report(staging->replica->health, inode, FLOE_CONCERN_LOAD, NULL);
        table->newest = FLOE_TABLE_DROP;
        floe_table_put(staging->txn, table);
    }
}

bool floe_stage_listing(floe_replica *replica, const floe_listing *listing, bool is_following,
                        GError **misfit, GError **error)
{
    g_autoptr(floe_inode_set) listed = floe_inode_set_new();
    g_autoptr(floe_txn) txn = floe_index_write(replica->index);
    g_autoptr(GArray) known = floe_table_inodes(txn);
    struct staging staging = {
        .replica = replica,
        .txn = txn,
        .listing = listing,
        .now_ms = floe_retention_now_ms(replica->retention),
        .is_following = is_following,
        .shows_at_once = known->len == 0 && !replica->config.publishes_complete,
        .listed = listed,
    };
    for (guint i = 0; i < listing->entries->len; i++) {
        const struct floe_catalog_entry *entry = listing->entries->pdata[i];
        if (!floe_filter_wants(&replica->config.catalog.filter, entry->path))
            continue;
        g_autoptr(floe_table) table = floe_table_make(txn, entry->path, *misfit ? NULL : misfit);
        if (table)
            stage_entry(&staging, table, entry);
    }
    if (!listing->gap)
        stage_drops(&staging, known);
    if (!listing->gap && !*at_of(replica))
        floe_settings_unpin(txn);
    return floe_txn_commit(txn, error);
}

/* The newest version whose metadata file the cache holds, or NULL. */
static floe_version *newest_held(floe_txn *txn, const floe_table *table)
{
    return floe_version_get(
        txn, floe_links_exist(txn, table->newest) ? table->newest : table->candidate, NULL);
}

static floe_version *misplaced_version(const floe_replica *replica, floe_txn *txn,
                                       const floe_table *table)
{
    g_autoptr(floe_version) held = newest_held(txn, table);
    return held && !g_str_equal(held->at, at_of(replica)) ? g_steal_pointer(&held) : NULL;
}

bool floe_stage_needs_repointing(floe_replica *replica)
{
    g_autoptr(floe_txn) txn = floe_index_read(replica->index);
    g_autoptr(GPtrArray) tables = floe_replica_wanted_tables(replica, txn, "");
    for (guint i = 0; i < tables->len; i++) {
        const floe_table *table = tables->pdata[i];
        g_autoptr(floe_version) version = floe_version_get(txn, table->candidate, NULL);
        if (version && !g_str_equal(version->at, at_of(replica)))
            return true;
    }
    return false;
}

bool floe_stage_repoint(floe_replica *replica, GError **error)
{
    g_autoptr(floe_txn) txn = floe_index_write(replica->index);
    g_autoptr(GPtrArray) tables = floe_replica_wanted_tables(replica, txn, "");
    for (guint i = 0; i < tables->len; i++) {
        floe_table *table = tables->pdata[i];
        g_autoptr(floe_version) held = misplaced_version(replica, txn, table);
        if (!held)
            continue;
        floe_version request = *held;
        request.at = (char *)at_of(replica);
        request.flags = searches_at(replica) ? FLOE_VERSION_SEARCHES_AT : 0;
        table->newest = floe_version_stage(txn, table, &request);
        floe_table_put(txn, table);
    }
    return floe_txn_commit(txn, error);
}

static void forget_completeness(floe_txn *txn, uint64_t inode)
{
    g_autoptr(floe_version) version = floe_version_get(txn, inode, NULL);
    if (!version || !(version->flags & FLOE_VERSION_COMPLETE))
        return;
    version->flags &= ~(unsigned)FLOE_VERSION_COMPLETE;
    floe_version_put(txn, version);
}

/* Returns whether it staged a version. */
static bool fall_back(floe_replica *replica, floe_txn *txn, floe_table *table)
{
    g_autoptr(floe_version) complete = floe_version_get(
        txn, floe_retained_last_complete(txn, table, UINT64_MAX, at_of(replica)), NULL);
    bool is_right = complete && complete->inode == table->published;
    enum floe_table_state state = is_right ? FLOE_TABLE_SHOWN : FLOE_TABLE_WAITING;
    bool stages = complete && !is_right;
    if (stages) {
        /* A version is published once, so both come again, in their order. */
        g_autoptr(floe_version) newest = floe_version_get(txn, table->newest, NULL);
        complete->flags |= FLOE_VERSION_COMPLETE;
        table->candidate = floe_version_stage(txn, table, complete);
        if (newest) {
            newest->flags &= ~(unsigned)FLOE_VERSION_COMPLETE; /* it may have been damaged since */
            table->newest = floe_version_stage(txn, table, newest);
        }
    }
    if (!complete)
        forget_completeness(txn, table->published);
    if (stages || state != table->state) {
        table->state = state;
        floe_table_put(txn, table);
    }
    return stages;
}

bool floe_stage_fallback(floe_replica *replica, bool *staged, GError **error)
{
    g_autoptr(floe_txn) txn = floe_index_write(replica->index);
    g_autoptr(GPtrArray) tables = floe_replica_wanted_tables(replica, txn, "");
    for (guint i = 0; i < tables->len; i++) {
        floe_table *table = tables->pdata[i];
        if (table->state <= FLOE_TABLE_SHOWN && table->published != 0 && table->dropped_ms == 0)
            *staged |= fall_back(replica, txn, table);
    }
    return floe_txn_commit(txn, error);
}
