#include "src/replica/index/retained.h"

#include "src/replica/index/inode_set.h"

/* Versions share most of their files, so each file is judged once. */
struct judgement {
    floe_txn *txn;
    floe_inode_set *whole;
    floe_inode_set *lacking;
};

static bool is_whole(const struct judgement *known, const struct floe_link *file)
{
    if (floe_inode_set_has(known->whole, file->inode))
        return true;
    if (floe_inode_set_has(known->lacking, file->inode))
        return false;
    bool whole = floe_object_peek(known->txn, file->object).complete;
    if (whole && file->kind != FLOE_FILE_PLAIN) {
        g_autoptr(GArray) links = floe_links_get(known->txn, file->inode);
        whole = links != NULL;
        for (guint i = 0; whole && i < links->len; i++) {
            const struct floe_link *link = &g_array_index(links, struct floe_link, i);
            whole = link->is_history || link->is_optional || is_whole(known, link);
        }
    }
    floe_inode_set_add(whole ? known->whole : known->lacking, file->inode);
    return whole;
}

uint64_t floe_retained_last_complete(floe_txn *txn, const floe_table *table, uint64_t last,
                                     const char *at)
{
    g_autoptr(floe_inode_set) whole = floe_inode_set_new(), lacking = floe_inode_set_new();
    struct judgement known = {txn, whole, lacking};
    g_autoptr(GPtrArray) versions = floe_version_list(txn, table->inode);
    for (guint i = versions->len; i-- > 0;) {
        const floe_version *version = versions->pdata[i];
        if (version->number == 0 || version->inode > last || (at && !g_str_equal(version->at, at)))
            continue;
        g_autoptr(floe_node) node = floe_node_get(txn, version->inode, NULL);
        if (!node)
            continue;
        struct floe_link file = floe_link_to(node);
        if (is_whole(&known, &file))
            return version->inode;
    }
    return 0;
}

static bool add_data_bytes(floe_txn *txn, uint64_t inode, uint64_t *bytes)
{
    g_autoptr(GArray) links = floe_links_get(txn, inode);
    bool is_known = links != NULL;
    for (guint i = 0; links && i < links->len; i++) {
        const struct floe_link *link = &g_array_index(links, struct floe_link, i);
        if (link->is_history || link->is_optional)
            continue;
        if (link->kind == FLOE_FILE_LIST || link->kind == FLOE_FILE_MANIFEST)
            is_known &= add_data_bytes(txn, link->inode, bytes);
        else
            *bytes += MIN(link->size, FLOE_OBJECT_MAX_BYTES);
    }
    return is_known;
}

bool floe_version_data_bytes(floe_txn *txn, const floe_version *version, uint64_t *bytes)
{
    *bytes = version->total_bytes;
    return *bytes > 0 || add_data_bytes(txn, version->inode, bytes);
}

struct walk {
    floe_txn *txn;
    floe_inode_set *seen;
    GHashTable *objects; /* a set of ids, or NULL to only mark */
    bool removes;        /* them from the set, where otherwise it adds them */
};

static void walk_file(const struct walk *walk, const struct floe_link *file)
{
    if (!floe_inode_set_add(walk->seen, file->inode))
        return;
    if (walk->objects && walk->removes)
        g_hash_table_remove(walk->objects, &file->object);
    else if (walk->objects)
        floe_object_set_add(walk->objects, file->object);
    if (file->kind == FLOE_FILE_PLAIN)
        return;
    g_autoptr(GArray) links = floe_links_get(walk->txn, file->inode);
    for (guint i = 0; links && i < links->len; i++)
        walk_file(walk, &g_array_index(links, struct floe_link, i));
}

static void walk_versions(const struct walk *walk, const GArray *versions)
{
    for (guint i = 0; i < versions->len; i++) {
        g_autoptr(floe_node) node =
            floe_node_get(walk->txn, g_array_index(versions, uint64_t, i), NULL);
        if (!node)
            continue;
        struct floe_link file = floe_link_to(node);
        walk_file(walk, &file);
    }
}

uint64_t floe_retained_bytes(floe_txn *txn)
{
    g_autoptr(GArray) current = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_autoptr(GArray) retained = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_autoptr(GPtrArray) tables = floe_table_list(txn, "");
    for (guint i = 0; i < tables->len; i++) {
        const floe_table *table = tables->pdata[i];
        g_autoptr(GPtrArray) versions = floe_version_list(txn, table->inode);
        for (guint k = 0; k < versions->len; k++) {
            uint64_t inode = ((const floe_version *)versions->pdata[k])->inode;
            bool is_current = table->state <= FLOE_TABLE_SHOWN && inode >= table->published;
            g_array_append_val(is_current ? current : retained, inode);
        }
    }
    if (retained->len == 0)
        return 0;

    g_autoptr(GHashTable) objects = floe_object_set_new();
    g_autoptr(floe_inode_set) seen = floe_inode_set_new(), seen_again = floe_inode_set_new();
    walk_versions(&(struct walk){.txn = txn, .seen = seen}, current);
    walk_versions(&(struct walk){.txn = txn, .seen = seen, .objects = objects}, retained);
    /* A renamed table has other nodes over the same objects. */
    walk_versions(
        &(struct walk){.txn = txn, .seen = seen_again, .objects = objects, .removes = true},
        current);

    uint64_t bytes = 0;
    GHashTableIter ids;
    g_hash_table_iter_init(&ids, objects);
    for (void *id; g_hash_table_iter_next(&ids, &id, NULL);)
        bytes += floe_object_peek(txn, *(const struct floe_object_id *)id).local_bytes;
    return bytes;
}
