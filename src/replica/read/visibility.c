#include "src/replica/read/visibility.h"

#include "src/replica/health.h"
#include "src/replica/index/drop.h"

/* A query that has begun on a dropped table may finish. */
static enum floe_visibility of_table(const floe_replica *replica, floe_txn *txn, uint64_t inode)
{
    g_autoptr(floe_table) table = floe_table_get(txn, inode, NULL);
    if (!table || !floe_replica_wants(replica, table))
        return FLOE_HIDDEN;
    if (floe_table_is_held(txn, table))
        return FLOE_LISTED;
    if (table->state == FLOE_TABLE_DROPPED ||
        (table->state == FLOE_TABLE_WAITING && table->dropped_ms != 0))
        return FLOE_UNLISTED;
    return table->state == FLOE_TABLE_SHOWN ? FLOE_LISTED : FLOE_HIDDEN;
}

struct search {
    const floe_replica *replica;
    floe_txn *txn;
    enum floe_visibility best;
};

static bool consider(void *data, const floe_node *child)
{
    struct search *search = data;
    enum floe_visibility visibility = floe_visibility_of(search->replica, search->txn, child);
    search->best = MAX(search->best, visibility);
    return search->best != FLOE_LISTED;
}

enum floe_visibility floe_visibility_of(const floe_replica *replica, floe_txn *txn,
                                        const floe_node *node)
{
    if (node->table == node->inode)
        return of_table(replica, txn, node->inode);
    /* A table that is the root cannot leave the tree, so its contents do. */
    if (node->table == FLOE_ROOT_NODE && node->parent == FLOE_ROOT_NODE &&
        of_table(replica, txn, FLOE_ROOT_NODE) == FLOE_HIDDEN)
        return FLOE_HIDDEN;
    if (node->table == 0) {
        /* A namespace is as visible as the most visible thing in it. */
        struct search search = {replica, txn, FLOE_HIDDEN};
        floe_node_each_child(txn, node->inode, 0, consider, &search);
        return search.best;
    }
    return FLOE_LISTED;
}

bool floe_table_is_loading(const floe_replica *replica, const floe_table *table)
{
    if (table->state != FLOE_TABLE_SHOWN || table->published != 0 || table->newest == 0 ||
        table->newest == FLOE_TABLE_DROP || replica->config.publishes_complete)
        return false;
    g_autofree char *error = floe_health_error(replica->health, table->inode, FLOE_CONCERN_LOAD);
    return !error;
}
