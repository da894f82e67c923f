#include "src/plan/table.h"

#include "src/iceberg/metadata.h"
#include "src/iceberg/pathmap.h"
#include "src/plan/keys.h"
#include "src/store/uri.h"

#include <inttypes.h>

#define TABLE_TYPE "(ayayaayaaytttt)"
#define TABLE_FORMAT "(^ay^ay^aay^aaytttt)"
#define VERSION_TYPE "(ayayxayxxttt)"
#define VERSION_FORMAT "(^ay^ayx^ayxxttt)"

static GVariant *get_record(floe_txn *txn, char tag, uint64_t inode, const char *type,
                            GError **error)
{
    GVariant *record = floe_txn_get_record(txn, floe_key_of_number(tag, inode), type);
    if (!record && floe_txn_check(txn, error))
        floe_fail(error, ENOENT, "record %c%" PRIu64 " is not in the cache's index", tag, inode);
    return record;
}

floe_table *floe_table_get(floe_txn *txn, uint64_t inode, GError **error)
{
    g_autoptr(GVariant) record = get_record(txn, FLOE_KEY_TABLE, inode, TABLE_TYPE, error);
    if (!record)
        return NULL;
    floe_table *table = g_new0(floe_table, 1);
    table->inode = inode;
    struct floe_placement *placement = &table->placement;
    g_variant_get(record, TABLE_FORMAT, &table->path, &placement->home, &placement->prefixes,
                  &placement->aliases, &table->last_number, &table->newest, &table->published,
                  &table->complete);
    if (!placement->prefixes[0]) {
        floe_placement_clear(placement);
        *placement = (struct floe_placement){0};
    }
    return table;
}

floe_table *floe_table_load(floe_index *index, uint64_t inode, GError **error)
{
    g_autoptr(floe_txn) txn = floe_index_read(index);
    return floe_table_get(txn, inode, error);
}

void floe_table_put(floe_txn *txn, const floe_table *table)
{
    char *none[] = {NULL};
    struct floe_placement placement =
        table->placement.home ? table->placement : (struct floe_placement){"", none, none};
    floe_txn_put_record(txn, floe_key_of_number(FLOE_KEY_TABLE, table->inode),
                        g_variant_new(TABLE_FORMAT, table->path, placement.home, placement.prefixes,
                                      placement.aliases, table->last_number, table->newest,
                                      table->published, table->complete));
}

void floe_table_free(floe_table *table)
{
    floe_placement_clear(&table->placement);
    g_free(table->path);
    g_free(table);
}

static bool note_child(void *has_children, const floe_node *child)
{
    *(bool *)has_children = true;
    return false;
}

static void add_folder(floe_txn *txn, uint64_t table, const char *name, enum floe_node_type type)
{
    floe_node folder = {.parent = table, .table = table, .type = type, .name = name};
    floe_node_put(txn, &folder);
    floe_node_show(txn, &folder);
}

static floe_table *turn_into_table(floe_txn *txn, floe_node *folder, const char *path,
                                   GError **error)
{
    bool has_children = false;
    floe_node_each_child(txn, folder->inode, 0, note_child, &has_children);
    if (has_children || folder->table != 0) {
        floe_fail(error, EEXIST, "the table \"%s\" would lie inside or around another", path);
        return NULL;
    }
    folder->table = folder->inode;
    floe_node_put(txn, folder);
    add_folder(txn, folder->inode, FLOE_METADATA_FOLDER, FLOE_NODE_METADATA_FOLDER);
    /* Lookups never wait, so `ls TABLE/data` needs the folder before any manifest names it. */
    add_folder(txn, folder->inode, "data", FLOE_NODE_FOLDER);

    floe_table *table = g_new0(floe_table, 1);
    table->inode = folder->inode;
    table->path = g_strdup(path);
    floe_table_put(txn, table);
    return table;
}

floe_table *floe_table_make(floe_txn *txn, const char *path, GError **error)
{
    g_autoptr(floe_node) root = floe_node_get(txn, FLOE_ROOT_NODE, error);
    if (!root)
        return NULL;
    if (root->table != 0 && *path) {
        floe_fail(error, EEXIST, "the source was one table, and now holds \"%s\"", path);
        return NULL;
    }
    uint64_t inode = floe_node_find(txn, FLOE_ROOT_NODE, path);
    if (inode == 0)
        inode = floe_node_make_folders(txn, FLOE_ROOT_NODE, path, strlen(path), 0, error);
    g_autoptr(floe_node) folder = inode ? floe_node_get(txn, inode, error) : NULL;
    if (!folder)
        return NULL;
    return folder->table == inode ? floe_table_get(txn, inode, error)
                                  : turn_into_table(txn, folder, path, error);
}

struct table_list {
    floe_txn *txn;
    const char *path;
    GPtrArray *tables;
};

static bool holds(const char *folder, const char *path)
{
    return !*folder || floe_uri_below(path, folder);
}

static bool list_table(void *data, struct floe_span key, struct floe_span value)
{
    const struct table_list *list = data;
    g_autoptr(floe_table) table = floe_table_get(list->txn, floe_key_last_number(key), NULL);
    if (table && (holds(list->path, table->path) || holds(table->path, list->path)))
        g_ptr_array_add(list->tables, g_steal_pointer(&table));
    return true;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(floe_table *const *)a)->path, (*(floe_table *const *)b)->path);
}

GPtrArray *floe_table_list(floe_txn *txn, const char *path)
{
    GPtrArray *tables = g_ptr_array_new_with_free_func((GDestroyNotify)floe_table_free);
    floe_txn_scan(txn, floe_key_of(FLOE_KEY_TABLE), 1, list_table,
                  &(struct table_list){txn, path, tables});
    g_ptr_array_sort(tables, compare_paths);
    return tables;
}

floe_version *floe_version_get(floe_txn *txn, uint64_t inode, GError **error)
{
    g_autoptr(GVariant) record = get_record(txn, FLOE_KEY_VERSION, inode, VERSION_TYPE, error);
    if (!record)
        return NULL;
    floe_version *version = g_new0(floe_version, 1);
    version->inode = inode;
    g_variant_get(record, VERSION_FORMAT, &version->uri, &version->stamp, &version->sequence,
                  &version->uuid, &version->snapshot_id, &version->updated_ms,
                  &version->total_files, &version->total_bytes, &version->number);
    return version;
}

void floe_version_put(floe_txn *txn, const floe_version *version)
{
    floe_txn_put_record(txn, floe_key_of_number(FLOE_KEY_VERSION, version->inode),
                        g_variant_new(VERSION_FORMAT, version->uri, version->stamp,
                                      version->sequence, version->uuid ? version->uuid : "",
                                      version->snapshot_id, version->updated_ms,
                                      version->total_files, version->total_bytes, version->number));
}

void floe_version_free(floe_version *version)
{
    g_free(version->uri);
    g_free(version->stamp);
    g_free(version->uuid);
    g_free(version);
}

void floe_version_stage(floe_txn *txn, floe_table *table, floe_version *version)
{
    /* A table made anew writes another v1.metadata.json, so the URI is not enough. */
    g_autofree char *identity = g_strjoin("\n", "metadata", version->stamp, version->uri, NULL);
    floe_node node = {.parent = floe_node_find(txn, table->inode, FLOE_METADATA_FOLDER),
                      .table = table->inode,
                      .type = FLOE_NODE_FILE,
                      .kind = FLOE_FILE_METADATA,
                      .path = version->uri,
                      .object = floe_object_id_of(identity)};
    floe_node_put(txn, &node);
    table->newest = version->inode = node.inode;
    version->snapshot_id = FLOE_NO_SNAPSHOT;
    floe_version_put(txn, version);
    floe_table_put(txn, table);
}

bool floe_version_publish(floe_txn *txn, floe_table *table, uint64_t inode, GError **error)
{
    g_autoptr(floe_node) node = floe_node_get(txn, inode, error);
    g_autoptr(floe_version) version = node ? floe_version_get(txn, inode, error) : NULL;
    if (!version)
        return false;
    version->number = ++table->last_number;
    g_autofree char *digits = g_strdup_printf("%" PRIu64, version->number);
    g_autofree char *name = g_strconcat("v", digits, ".metadata.json", NULL);
    node->name = name;
    floe_node_put(txn, node);
    floe_node_show(txn, node);

    floe_node hint = {.parent = node->parent,
                      .table = table->inode,
                      .type = FLOE_NODE_HINT,
                      .name = FLOE_HINT_FILE,
                      .path = digits,
                      .size = strlen(digits)};
    floe_node_put(txn, &hint);
    floe_node_show(txn, &hint);

    table->published = inode;
    floe_version_put(txn, version);
    floe_table_put(txn, table);
    return true;
}
