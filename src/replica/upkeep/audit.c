/* Holds a served list or manifest to what it names, as an engine would find it. */
#include "src/base/uri.h"
#include "src/replica/upkeep/cached_object.h"

#include <inttypes.h>

struct audit {
    floe_index *index;
    const char *root;
};

static bool check_reference(void *data, const struct floe_reference *file, GError **error)
{
    const struct audit *audit = data;
    const char *path = floe_uri_below(file->path, audit->root);
    g_autoptr(floe_txn) txn = floe_index_read(audit->index);
    g_autoptr(floe_node) node =
        path ? floe_node_get(txn, floe_node_find(txn, FLOE_ROOT_NODE, path), NULL) : NULL;
    if (!floe_txn_check(txn, error))
        return false;
    if (!node || node->type != FLOE_NODE_FILE)
        return floe_fail(error, EBADMSG, "it names %s, which is not in the replica", file->path);
    if (node->kind == FLOE_FILE_PLAIN)
        return true;
    struct floe_object_state served =
        floe_object_peek(txn, floe_loader_rewrite_id(audit->root, node->inode));
    return !served.size_known || served.size == file->size ||
           floe_fail(error, EBADMSG, "it records %" PRIu64 " bytes for %s, which has %" PRIu64,
                     file->size, file->path, served.size);
}

bool floe_cached_object_audit(floe_replica *replica, const struct floe_cached_object *cached,
                              GError **error)
{
    g_autoptr(floe_node) node =
        cached->root ? floe_node_load(replica->index, cached->inode, NULL) : NULL;
    if (!node || (node->kind != FLOE_FILE_LIST && node->kind != FLOE_FILE_MANIFEST))
        return true;
    g_autoptr(floe_object) object = floe_object_open(replica->cache, cached->object, error);
    if (!object || !floe_object_is_complete(object))
        return object;
    g_autoptr(GBytes) bytes = floe_object_map(object, error);
    return bytes &&
           floe_file_scan(&(struct floe_reference){.kind = node->kind}, floe_span_of_bytes(bytes),
                          check_reference, &(struct audit){replica->index, cached->root}, error);
}
