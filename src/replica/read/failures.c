#include "src/replica/read/failures.h"

#include "src/base/log.h"

#define QUIET_MS 10000

struct floe_failures {
    floe_replica *replica;
    pthread_mutex_t lock; /* guards the rest */
    GHashTable *said;     /* the set of lines since it was last emptied */
    int64_t emptied_ms;
};

floe_failures *floe_failures_new(floe_replica *replica)
{
    floe_failures *failures = g_new0(floe_failures, 1);
    failures->replica = replica;
    pthread_mutex_init(&failures->lock, NULL);
    failures->said = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return failures;
}

void floe_failures_free(floe_failures *failures)
{
    g_hash_table_unref(failures->said);
    pthread_mutex_destroy(&failures->lock);
    g_free(failures);
}

/* It may be the index that has failed, so the line does without what cannot be looked up. */
static char *describe(floe_replica *replica, const char *operation, uint64_t inode,
                      const GError *cause)
{
    g_autoptr(floe_txn) txn = floe_index_read(replica->index);
    g_autoptr(floe_node) node = floe_node_get(txn, inode, NULL);
    g_autoptr(floe_table) table = node ? floe_table_get(txn, node->table, NULL) : NULL;
    g_autofree char *name = table ? floe_replica_table_name(replica, table) : NULL;
    g_autofree char *relative = floe_node_path(txn, inode);
    g_autofree char *path = g_build_filename(replica->config.mountpoint, relative, NULL);
    return g_strdup_printf("%s%s%s (EIO on %s %s %s)", name ? name : "", name ? ": " : "",
                           cause->message, operation,
                           node && !g_str_equal(operation, "lookup") ? "of" : "in", path);
}

static bool is_news(floe_failures *failures, const char *line)
{
    FLOE_LOCK(&failures->lock);
    if (floe_now_ms() - failures->emptied_ms >= QUIET_MS) {
        g_hash_table_remove_all(failures->said);
        failures->emptied_ms = floe_now_ms();
    }
    return g_hash_table_add(failures->said, g_strdup(line));
}

void floe_failures_note(floe_failures *failures, const char *operation, uint64_t inode,
                        const GError *cause)
{
    failures->replica->served.failures++;
    g_autofree char *line = describe(failures->replica, operation, inode, cause);
    if (is_news(failures, line))
        floe_log("%s", line);
}
