#include "src/replica/fetch/names.h"

#include "src/base/uri.h"
#include "src/iceberg/pathmap.h"
#include "src/replica/index/keys.h"
#include "src/replica/index/replaced.h"

struct named {
    struct floe_link link; /* but for its inode */
    uint64_t entries;
    int64_t added_by;
    bool is_added;
    bool replaces; /* another file, and so has a name from replaced.h */
    /* Offsets in the text: */
    size_t path; /* as recorded */
    size_t name; /* in the table */
};

/* The less memory a name takes, the more of them share a commit. */
struct floe_names {
    GArray *files; /* struct named */
    GString *text; /* strings, each with its NUL */
    uint32_t uuid_hash;
};

floe_names *floe_names_new(uint32_t uuid_hash)
{
    floe_names *names = g_new(floe_names, 1);
    *names = (floe_names){.files = g_array_new(FALSE, FALSE, sizeof(struct named)),
                          .text = g_string_new(NULL),
                          .uuid_hash = uuid_hash};
    return names;
}

void floe_names_free(floe_names *names)
{
    g_array_unref(names->files);
    g_string_free(names->text, TRUE);
    g_free(names);
}

/* Returns the string's offset. A name is usually the end of the path just before it. */
static size_t keep(GString *text, const char *string)
{
    size_t size = strlen(string) + 1;
    if (text->len < size || memcmp(text->str + text->len - size, string, size) != 0)
        g_string_append_len(text, string, (gssize)size);
    return text->len - size;
}

void floe_names_add(floe_names *names, const floe_table *table, const struct floe_reference *file)
{
    g_autofree char *identity = floe_placement_identify(&table->placement, file->path);
    g_autofree char *name = floe_pathmap_name(table->placement.prefixes, file->path);
    struct named named = {.link = {.object = floe_object_id_of(identity),
                                   .size = file->size,
                                   .kind = file->kind,
                                   .is_history = file->is_history,
                                   .is_optional = file->is_optional},
                          .entries = file->entries,
                          .added_by = file->added_by,
                          .is_added = file->is_added};
    named.path = keep(names->text, file->path);
    named.name = keep(names->text, name);
    g_array_append_val(names->files, named);
}

size_t floe_names_bytes(const floe_names *names)
{
    return names->files->len * sizeof(struct named) + names->text->len;
}

static floe_node node_of(const floe_names *names, const struct named *named)
{
    return (floe_node){.type = FLOE_NODE_FILE,
                       .kind = named->link.kind,
                       .path = names->text->str + named->path,
                       .size = named->link.size,
                       .entries = named->entries,
                       .object = named->link.object,
                       .added_by = named->added_by,
                       .uuid_hash = names->uuid_hash};
}

bool floe_names_screen(floe_names *names, floe_index *index, floe_reuse *reuse, GError **error)
{
    g_autoptr(floe_txn) txn = floe_index_read(index);
    for (guint i = 0; i < names->files->len; i++) {
        struct named *named = &g_array_index(names->files, struct named, i);
        floe_node node = node_of(names, named);
        g_autofree char *new_name = NULL;
        if (!floe_reuse_check(reuse, txn, names->text->str + named->name, named->is_added, &node,
                              &new_name, error))
            return false;
        named->link.object = node.object;
        named->replaces = new_name != NULL;
        if (new_name)
            named->name = keep(names->text, new_name);
    }
    return floe_txn_check(txn, error);
}

static bool adopt(floe_txn *txn, floe_node *node, GError **error)
{
    g_autoptr(floe_node) known = floe_node_get(txn, node->inode, error);
    if (!known)
        return false;
    if (known->type != FLOE_NODE_FILE || known->kind != node->kind)
        return floe_fail(error, EEXIST,
                         "damaged: %s is also named as a folder or another kind of file",
                         node->path);
    node->object = known->object;
    bool is_added_anew = node->added_by != 0 && node->added_by != known->added_by;
    if (node->uuid_hash != 0 && (is_added_anew || node->uuid_hash != known->uuid_hash)) {
        known->size = node->size;
        known->entries = node->entries;
        known->added_by = node->added_by;
        known->uuid_hash = node->uuid_hash;
        floe_node_put(txn, known);
    }
    return true;
}

static bool index_name(floe_txn *txn, const char *name, bool replaces_data, floe_node *node,
                       GError **error)
{
    node->name = floe_uri_name(name);
    node->parent = floe_node_make_folders(txn, node->table, name, (size_t)(node->name - name),
                                          node->table, error);
    if (node->parent == 0)
        return false;
    node->inode = floe_node_find(txn, node->parent, node->name);
    if (node->inode != 0)
        return adopt(txn, node, error);
    if (replaces_data && !floe_replaced_check_data(txn, node, error))
        return false;
    floe_txn_delete(txn, floe_key_of_object(FLOE_KEY_GARBAGE, node->object));
    floe_node_put(txn, node);
    floe_node_show(txn, node);
    return true;
}

bool floe_names_index(const floe_names *names, floe_txn *txn, const floe_table *table,
                      GArray *links, GError **error)
{
    for (guint i = 0; i < names->files->len; i++) {
        const struct named *named = &g_array_index(names->files, struct named, i);
        struct floe_link link = named->link;
        floe_node node = node_of(names, named);
        node.table = table->inode;
        bool replaces_data = named->replaces && link.kind == FLOE_FILE_PLAIN && !link.is_optional;
        if (!index_name(txn, names->text->str + named->name, replaces_data, &node, error))
            return false;
        link.inode = node.inode;
        link.object = node.object;
        g_array_append_val(links, link);
    }
    return true;
}
