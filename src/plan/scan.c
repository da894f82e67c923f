/* Scanning: gives every live file that a file names a node, and then records the
 * links to them. The links come last, so having them means that the scan is whole. */
#include "src/catalog/source.h"
#include "src/iceberg/pathmap.h"
#include "src/plan/keys.h"
#include "src/plan/plan.h"
#include "src/store/uri.h"

#include <inttypes.h>

/* Names are gathered outside the write transaction, this many at a time. */
#define BATCH_FILES 8192

struct named {
    floe_node node;
    bool is_history;
    bool is_optional;
    char *path; /* as recorded */
    char *name; /* in the table */
};

struct scan {
    floe_plan *plan;
    floe_table *table;
    GArray *batch; /* struct named */
    GArray *links;
};
typedef struct scan scan;

static void named_clear(void *data)
{
    struct named *named = data;
    g_free(named->path);
    g_free(named->name);
}

static bool scan_init(scan *self, floe_plan *plan, const floe_node *node, GError **error)
{
    self->plan = plan;
    self->batch = g_array_new(FALSE, FALSE, sizeof(struct named));
    g_array_set_clear_func(self->batch, named_clear);
    self->links = g_array_new(FALSE, FALSE, sizeof(struct floe_link));
    self->table = floe_table_load(plan->index, node->table, error);
    return self->table;
}

static void scan_clear(scan *self)
{
    g_clear_pointer(&self->table, floe_table_free);
    g_clear_pointer(&self->batch, g_array_unref);
    g_clear_pointer(&self->links, g_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(scan, scan_clear)

/* Whether the cache holds an object with another size than is now claimed for it. */
static bool contradicts(floe_txn *txn, struct floe_object_id object, uint64_t size)
{
    struct floe_object_state held = floe_object_peek(txn, object);
    return size != 0 && held.size_known && held.size != size;
}

/* A file that was overwritten and imported again, or a table made anew, may reuse a
 * name for other bytes, which a path here never has. If the first claim was wrong
 * too, the sizes prove nothing. */
static bool is_replaced(floe_txn *txn, const floe_table *table, const floe_node *known,
                        uint64_t size)
{
    return (known->kind == FLOE_FILE_PLAIN || known->inode < table->reborn) &&
           contradicts(txn, known->object, size) && known->size != 0 &&
           !contradicts(txn, known->object, known->size);
}

/* What another table holds under the same URI may be an earlier file. */
static struct floe_object_id unshared_id(const floe_node *node)
{
    g_autofree char *name = g_strdup_printf("sized\n%" PRIu64 "\n%s", node->size,
                                            floe_object_id_hex(node->object).text);
    return floe_object_id_of(name);
}

static bool adopt(floe_txn *txn, const floe_table *table, uint64_t inode, struct named *named,
                  GError **error)
{
    g_autoptr(floe_node) known = floe_node_get(txn, inode, error);
    if (!known)
        return false;
    if (known->type != FLOE_NODE_FILE || known->kind != named->node.kind)
        return floe_fail(error, EEXIST,
                         "damaged: %s is also named as a folder or another kind of file",
                         named->path);
    if (is_replaced(txn, table, known, named->node.size))
        return floe_fail(error, EEXIST,
                         "%s has been replaced by another file; mount with a new --cache",
                         named->path);
    named->node.inode = inode;
    named->node.object = known->object;
    return true;
}

static bool index_name(floe_txn *txn, const floe_table *table, struct named *named, GError **error)
{
    floe_node *node = &named->node;
    node->name = floe_uri_name(named->name);
    node->parent = floe_node_make_folders(txn, node->table, named->name,
                                          (size_t)(node->name - named->name), node->table, error);
    if (node->parent == 0)
        return false;
    uint64_t known = floe_node_find(txn, node->parent, node->name);
    if (known != 0)
        return adopt(txn, table, known, named, error);
    if (contradicts(txn, node->object, node->size))
        node->object = unshared_id(node);
    floe_txn_delete(txn, floe_key_of_object(FLOE_KEY_GARBAGE, node->object));
    floe_node_put(txn, node);
    floe_node_show(txn, node);
    return true;
}

static bool index_batch(scan *self, floe_txn *txn, GError **error)
{
    for (guint i = 0; i < self->batch->len; i++) {
        struct named *named = &g_array_index(self->batch, struct named, i);
        if (!index_name(txn, self->table, named, error))
            return false;
        struct floe_link link = floe_link_to(&named->node);
        link.is_history = named->is_history;
        link.is_optional = named->is_optional;
        g_array_append_val(self->links, link);
    }
    g_array_set_size(self->batch, 0);
    return true;
}

static bool gather(void *data, const struct floe_reference *file, GError **error)
{
    scan *self = data;
    const struct floe_placement *placement = &self->table->placement;
    g_autofree char *identity = floe_placement_identify(placement, file->path);
    struct named named = {.is_history = file->is_history,
                          .is_optional = file->is_optional,
                          .path = g_strdup(file->path),
                          .name = floe_pathmap_name(placement->prefixes, file->path)};
    named.node = (floe_node){.table = self->table->inode,
                             .type = FLOE_NODE_FILE,
                             .kind = file->kind,
                             .path = named.path,
                             .size = file->size,
                             .entries = file->entries,
                             .object = floe_object_id_of(identity)};
    g_array_append_val(self->batch, named);
    return true;
}

static bool gather_in_batches(void *data, const struct floe_reference *file, GError **error)
{
    scan *self = data;
    if (!gather(self, file, error))
        return false;
    if (self->batch->len < BATCH_FILES)
        return true;
    g_autoptr(floe_txn) txn = floe_index_write(self->plan->index);
    return index_batch(self, txn, error) && floe_txn_commit(txn, error);
}

static bool finish(scan *self, floe_txn *txn, const floe_node *node, GError **error)
{
    if (!index_batch(self, txn, error))
        return false;
    floe_links_put(txn, node->inode, self->links);
    return floe_txn_commit(txn, error);
}

static bool scan_file(floe_plan *plan, floe_task *task, const floe_node *node,
                      struct floe_span bytes, GError **error)
{
    g_auto(scan) self = {0};
    struct floe_reference file = {.kind = node->kind, .size = node->size, .entries = node->entries};
    if (!scan_init(&self, plan, node, error) ||
        !floe_file_scan(&file, bytes, gather_in_batches, &self, error))
        return false;
    g_autoptr(floe_txn) txn = floe_index_write(plan->index);
    return finish(&self, txn, node, error);
}

static void learn_place(floe_plan *plan, floe_txn *txn, floe_table *table, const floe_node *node,
                        const floe_metadata *metadata)
{
    g_autofree char *home =
        floe_locator_find_home(node->path, metadata->location, metadata->metadata_folder);
    g_autofree char *scope = floe_metadata_scope(node->path);
    /* If the metadata says that it is where it was found, it has not been moved, even
     * though the table's location is elsewhere. */
    g_autofree char *folder = floe_uri_parent(node->path);
    const char *list = floe_metadata_current_list(metadata);
    g_autofree char *recorded = list ? floe_uri_canonical(list) : NULL;
    bool is_in_place = recorded && floe_uri_below(recorded, folder);
    floe_placement_learn(&table->placement, &plan->locator, is_in_place ? home : metadata->location,
                         home);
    floe_placement_add_scope(&table->placement, scope);

    if (!g_str_equal(table->uuid, metadata->uuid)) {
        g_autofree char *uuid = table->uuid, *former = table->former_uuids;
        table->former_uuids = g_strconcat(former, uuid, *uuid ? " " : "", NULL);
        table->uuid = g_strdup(metadata->uuid);
        table->reborn = node->inode;
    }
    floe_table_put(txn, table);
}

/* The first version fixes the path map, so all of this is one transaction. */
static bool scan_metadata(floe_plan *plan, floe_task *task, const floe_node *node,
                          struct floe_span bytes, GError **error)
{
    g_autoptr(floe_metadata) metadata = floe_metadata_parse(bytes, error);
    if (!metadata)
        return false;
    g_autoptr(floe_txn) txn = floe_index_write(plan->index);
    g_auto(scan) self = {0};
    if (!scan_init(&self, plan, node, error) ||
        !floe_version_learn(txn, node->inode, metadata, error))
        return false;
    learn_place(plan, txn, self.table, node, metadata);
    return floe_metadata_scan(metadata, gather, &self, error) && finish(&self, txn, node, error);
}

static bool do_nothing(floe_plan *plan, floe_task *task, const floe_node *node,
                       struct floe_span bytes, GError **error)
{
    return true;
}

static enum floe_step await_durable(floe_plan *plan, floe_task *task, const floe_node *node,
                                    GError **error)
{
    enum floe_step step = floe_plan_parse(plan, task, node, do_nothing, error);
    return step == FLOE_STEP_DONE ? floe_task_await(task, floe_plan_flush(plan)) : step;
}

static enum floe_step scan_step(floe_task *task, void *owner, uint64_t inode, GError **error)
{
    floe_plan *plan = owner;
    g_autoptr(floe_node) node = NULL;
    bool is_scanned, is_durable;
    {
        g_autoptr(floe_txn) txn = floe_index_read(plan->index);
        node = floe_node_get(txn, inode, error);
        if (!node)
            return FLOE_STEP_FAILED;
        is_scanned = floe_links_exist(txn, inode);
        is_durable = floe_object_peek(txn, node->object).complete;
    }
    bool is_metadata = node->kind == FLOE_FILE_METADATA;
    if (is_metadata && !is_durable)
        return await_durable(plan, task, node, error);
    if (is_scanned)
        return FLOE_STEP_DONE;
    return floe_plan_parse(plan, task, node, is_metadata ? scan_metadata : scan_file, error);
}

floe_task *floe_plan_scan(floe_plan *plan, uint64_t inode, enum floe_priority priority)
{
    return floe_task_start(plan->scheduler, scan_step, plan, inode, priority);
}

/* Awaits the scan of whatever is not yet scanned among the lists and manifests below. */
static bool await_scans(floe_plan *plan, floe_task *task, const GArray *links)
{
    bool waits = false;
    for (guint i = 0; i < links->len; i++) {
        const struct floe_link *link = &g_array_index(links, struct floe_link, i);
        if (link->is_history || (link->kind != FLOE_FILE_LIST && link->kind != FLOE_FILE_MANIFEST))
            continue;
        g_autoptr(floe_txn) txn = floe_index_read(plan->index);
        if (!floe_links_exist(txn, link->inode)) {
            floe_task_await(task, floe_plan_scan(plan, link->inode, floe_task_priority(task)));
            waits = true;
        } else if (link->kind == FLOE_FILE_LIST) {
            g_autoptr(GArray) manifests = floe_links_get(txn, link->inode);
            waits |= manifests && await_scans(plan, task, manifests);
        }
    }
    return waits;
}

static enum floe_step snapshot_step(floe_task *task, void *owner, uint64_t version, GError **error)
{
    floe_plan *plan = owner;
    g_autoptr(GArray) links = floe_links_load(plan->index, version);
    if (!links)
        return floe_task_await(task, floe_plan_scan(plan, version, floe_task_priority(task)));
    return await_scans(plan, task, links) ? FLOE_STEP_AGAIN : FLOE_STEP_DONE;
}

floe_task *floe_plan_scan_snapshot(floe_plan *plan, uint64_t version, enum floe_priority priority)
{
    return floe_task_start(plan->scheduler, snapshot_step, plan, version, priority);
}
