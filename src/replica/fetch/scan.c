/* Scanning: gives every live file that a file names a node, and then records the
 * links to them. The links come last, so having them means that the scan is whole. */
#include "src/catalog/place.h"
#include "src/iceberg/pin.h"
#include "src/replica/fetch/loader.h"
#include "src/replica/fetch/names.h"
#include "src/replica/index/replaced.h"

#include <stdatomic.h>

/* A long manifest's names go to the committer in batches of this size. */
#define BATCH_BYTES ((size_t)512 << 10)
/* Space for a manifest's links is made at once, if it claims no more than this. */
#define MAX_EXPECTED_LINKS ((guint)1 << 20)
/* What JSON takes as a tree, for each of its bytes. */
#define TREE_BYTES_PER_BYTE 7
#define MAX_WAITING_TREE_BYTES ((size_t)8 << 20)

/* Of a list, a manifest or a delete file. Its batches share it. */
struct scan {
    atomic_uint references;
    floe_loader *loader;
    uint64_t inode;
    char *uri; /* for errors */
    floe_table *table;
    /* The committer's: */
    GArray *links;
    bool has_gap; /* a batch has failed */
};
typedef struct scan scan;

struct batch {
    scan *scan;
    floe_names *names;
    guint first; /* the place of its first link */
    bool is_last;
};

static char *uri_of(floe_loader *loader, const floe_node *node)
{
    char *uri = floe_loader_locate(loader, node, NULL);
    return uri ? uri : g_strdup(node->path);
}

static scan *scan_new(floe_loader *loader, const floe_node *node, GError **error)
{
    floe_table *table = floe_table_load(loader->index, node->table, error);
    if (!table)
        return NULL;
    guint expected =
        node->kind == FLOE_FILE_MANIFEST ? (guint)MIN(node->entries, MAX_EXPECTED_LINKS) : 0;
    scan *self = g_new(scan, 1);
    *self = (scan){
        1,           loader,
        node->inode, uri_of(loader, node),
        table,       .links = g_array_sized_new(FALSE, FALSE, sizeof(struct floe_link), expected)};
    return self;
}

static void scan_unref(scan *self)
{
    if (--self->references > 0)
        return;
    g_free(self->uri);
    floe_table_free(self->table);
    g_array_unref(self->links);
    g_free(self);
}

static bool index_batch(void *data, floe_txn *txn, GError **error)
{
    const struct batch *batch = data;
    scan *self = batch->scan;
    /* The task has failed already, with that batch's error. */
    if (self->has_gap)
        return true;
    /* The file may have been collected while the batch waited. */
    g_autoptr(floe_node) node = floe_node_get(txn, self->inode, error);
    g_array_set_size(self->links, batch->first);
    if (!node || !floe_names_index(batch->names, txn, self->table, self->links, error))
        return false;
    if (batch->is_last)
        floe_links_put(txn, self->inode, self->links);
    return true;
}

static void end_batch(void *data, GError **error)
{
    g_autofree struct batch *batch = data;
    batch->scan->has_gap |= *error != NULL;
    g_prefix_error(error, "%s: ", batch->scan->uri);
    floe_names_free(batch->names);
    scan_unref(batch->scan);
}

/* The worker's side of a scan. */
struct gatherer {
    floe_task *task;
    floe_reuse *reuse;
    uint32_t uuid_hash;
    struct batch batch; /* being filled */
    guint count;
};

/* Once the store has been asked about a file, the rest is only screened, for the next run. */
static bool hand_over(struct gatherer *gatherer, GError **error)
{
    floe_loader *loader = gatherer->batch.scan->loader;
    if (!floe_names_screen(gatherer->batch.names, loader->index, gatherer->reuse, error))
        return false;
    if (floe_reuse_waits(gatherer->reuse)) {
        floe_names_free(gatherer->batch.names);
    } else {
        struct batch *batch = g_memdup2(&gatherer->batch, sizeof *batch);
        batch->scan->references++;
        struct floe_change change = {index_batch, end_batch, batch, floe_names_bytes(batch->names)};
        floe_task_await(gatherer->task, floe_committer_add(loader->committer, change));
    }
    gatherer->batch.names = floe_names_new(gatherer->uuid_hash);
    gatherer->batch.first = gatherer->count;
    return true;
}

static bool gather(void *data, const struct floe_reference *file, GError **error)
{
    struct gatherer *gatherer = data;
    floe_names_add(gatherer->batch.names, gatherer->batch.scan->table, file);
    gatherer->count++;
    return floe_names_bytes(gatherer->batch.names) < BATCH_BYTES || hand_over(gatherer, error);
}

static uint32_t hash_uuid(const char *uuid)
{
    return MAX(g_str_hash(uuid), 1);
}

/* What a file names belongs to the same table as it does, which may since have been made anew. */
static uint32_t uuid_hash_of(const floe_node *node, const floe_table *table)
{
    if (node->uuid_hash != 0)
        return node->uuid_hash;
    return node->inode >= table->reborn ? hash_uuid(table->uuid) : 0;
}

static bool scan_file(floe_loader *loader, floe_task *task, const floe_node *node,
                      struct floe_span bytes, GError **error)
{
    scan *self = scan_new(loader, node, error);
    if (!self)
        return false;
    g_autoptr(floe_reuse) reuse = floe_reuse_new(loader, task, node->inode, self->table);
    uint32_t uuid_hash = uuid_hash_of(node, self->table);
    struct gatherer gatherer = {.task = task,
                                .reuse = reuse,
                                .uuid_hash = uuid_hash,
                                .batch = {self, .names = floe_names_new(uuid_hash)}};
    struct floe_reference file = {.kind = node->kind,
                                  .size = node->size,
                                  .entries = node->entries,
                                  .added_by = node->added_by};
    bool is_sound = floe_file_scan(&file, bytes, gather, &gatherer, error);
    if (is_sound && node->kind > FLOE_FILE_MANIFEST)
        is_sound =
            floe_replaced_check_deletes(loader->index, self->table, node->kind, bytes, error);
    gatherer.batch.is_last = true;
    is_sound = is_sound && hand_over(&gatherer, error);
    floe_names_free(gatherer.batch.names);
    scan_unref(self);
    return is_sound;
}

static void place_version(floe_loader *loader, floe_table *table, const floe_node *node,
                          const floe_metadata *metadata)
{
    floe_place_table(&table->placement, &loader->locator, node->path, metadata);
    if (!g_str_equal(table->uuid, metadata->uuid)) {
        g_autofree char *uuid = table->uuid, *former = table->former_uuids;
        table->former_uuids = g_strconcat(former, uuid, *uuid ? " " : "", NULL);
        table->uuid = g_strdup(metadata->uuid);
        table->reborn = node->inode;
    }
}

/* The scan of a metadata file. */
struct load {
    floe_loader *loader;
    uint64_t inode;
    char *uri; /* for errors */
    floe_metadata *metadata;
    GError *absence;   /* why it could not be pinned */
    floe_names *names; /* screened */
    char **prefixes;   /* the path map that they were named by */
};

struct namer {
    floe_names *names;
    const floe_table *table;
};

static bool add_name(void *data, const struct floe_reference *file, GError **error)
{
    const struct namer *namer = data;
    floe_names_add(namer->names, namer->table, file);
    return true;
}

static floe_names *name_files(const floe_metadata *metadata, const floe_table *table,
                              GError **error)
{
    g_autoptr(floe_names) names = floe_names_new(hash_uuid(metadata->uuid));
    if (!floe_metadata_scan(metadata, add_name, &(struct namer){names, table}, error))
        return NULL;
    return g_steal_pointer(&names);
}

/* The first version fixes the path map, so all of this is one transaction. */
static bool index_version(void *data, floe_txn *txn, GError **error)
{
    const struct load *load = data;
    g_autoptr(floe_node) node = floe_node_get(txn, load->inode, error);
    g_autoptr(floe_table) table = node ? floe_table_get(txn, node->table, error) : NULL;
    if (!table)
        return false;
    place_version(load->loader, table, node, load->metadata);
    /* Another first version may have got there before. The scan then runs again. */
    if (!g_strv_equal((const char *const *)load->prefixes,
                      (const char *const *)table->placement.prefixes))
        return true;
    if (!floe_version_learn(txn, node->inode, load->metadata, load->absence, error))
        return false;
    floe_table_put(txn, table);
    g_autoptr(GArray) links = g_array_new(FALSE, FALSE, sizeof(struct floe_link));
    if (!floe_names_index(load->names, txn, table, links, error))
        return false;
    floe_links_put(txn, node->inode, links);
    return true;
}

static void end_load(void *data, GError **error)
{
    g_autofree struct load *load = data;
    g_prefix_error(error, "%s: ", load->uri);
    g_free(load->uri);
    floe_metadata_free(load->metadata);
    g_clear_error(&load->absence);
    floe_names_free(load->names);
    g_strfreev(load->prefixes);
}

static bool scan_metadata(floe_loader *loader, floe_task *task, const floe_node *node,
                          struct floe_span bytes, GError **error)
{
    g_autoptr(floe_version) version = floe_version_load(loader->index, node->inode, error);
    g_autoptr(floe_metadata) metadata = version ? floe_metadata_parse(bytes, error) : NULL;
    if (!metadata)
        return false;
    struct floe_pin pin = floe_version_pin(version);
    g_autoptr(GError) absence = NULL;
    if (!floe_metadata_pin(metadata, &pin, &absence) && absence->code == EBADMSG)
        return floe_fail_with(error, absence);

    /* The table as it will be once this version is loaded. */
    g_autoptr(floe_table) table = floe_table_load(loader->index, node->table, error);
    if (!table)
        return false;
    place_version(loader, table, node, metadata);
    g_autoptr(floe_reuse) reuse = floe_reuse_new(loader, task, node->inode, table);
    g_autoptr(floe_names) names = name_files(metadata, table, error);
    if (!names || !floe_names_screen(names, loader->index, reuse, error))
        return false;
    if (floe_reuse_waits(reuse))
        return true;
    floe_metadata_warn_of_dropped_refs(metadata, "");

    struct load *load = g_new(struct load, 1);
    *load = (struct load){.loader = loader,
                          .inode = node->inode,
                          .uri = uri_of(loader, node),
                          .metadata = g_steal_pointer(&metadata),
                          .absence = g_steal_pointer(&absence),
                          .names = g_steal_pointer(&names),
                          .prefixes = g_strdupv(table->placement.prefixes)};
    size_t tree_bytes = bytes.size * TREE_BYTES_PER_BYTE;
    floe_task *commit = floe_committer_add(
        loader->committer, (struct floe_change){index_version, end_load, load, tree_bytes});
    /* A large tree must be gone before the next is made. */
    if (tree_bytes > MAX_WAITING_TREE_BYTES)
        floe_task_wait(commit);
    floe_task_await(task, commit);
    return true;
}

static enum floe_step await_durable(floe_loader *loader, floe_task *task, const floe_node *node,
                                    GError **error)
{
    g_autoptr(floe_object) original = floe_object_open(loader->cache, node->object, error);
    if (!original)
        return FLOE_STEP_FAILED;
    return floe_task_await(
        task, floe_object_is_complete(original)
                  ? floe_loader_flush(loader)
                  : floe_loader_fetch(loader, node, FLOE_WHOLE_FILE, floe_task_priority(task)));
}

static enum floe_step scan_step(floe_task *task, void *owner, uint64_t inode, GError **error)
{
    floe_loader *loader = owner;
    g_autoptr(floe_node) node = NULL;
    bool is_scanned, is_durable;
    {
        g_autoptr(floe_txn) txn = floe_index_read(loader->index);
        node = floe_node_get(txn, inode, error);
        if (!node)
            return FLOE_STEP_FAILED;
        is_scanned = floe_links_exist(txn, inode);
        is_durable = floe_object_peek(txn, node->object).complete;
    }
    bool is_metadata = node->kind == FLOE_FILE_METADATA;
    if (is_metadata && !is_durable)
        return await_durable(loader, task, node, error);
    enum floe_step step = FLOE_STEP_DONE;
    if (!is_scanned)
        step =
            floe_loader_parse(loader, task, node, is_metadata ? scan_metadata : scan_file, error);
    /* It may have had to ask the store about a file, so only the links show that it is over. */
    if (!is_scanned && step != FLOE_STEP_FAILED)
        return FLOE_STEP_AGAIN;
    floe_reuse_forget(loader, inode);
    return step;
}

floe_task *floe_loader_scan(floe_loader *loader, uint64_t inode, enum floe_priority priority)
{
    return floe_task_start(loader->scheduler, scan_step, loader, inode, priority);
}

/* Awaits the scan of whatever is not yet scanned among the lists and manifests below. */
static bool await_scans(floe_loader *loader, floe_task *task, const GArray *links)
{
    bool waits = false;
    for (guint i = 0; i < links->len; i++) {
        const struct floe_link *link = &g_array_index(links, struct floe_link, i);
        if (link->is_history || (link->kind != FLOE_FILE_LIST && link->kind != FLOE_FILE_MANIFEST))
            continue;
        g_autoptr(floe_txn) txn = floe_index_read(loader->index);
        if (!floe_links_exist(txn, link->inode)) {
            floe_task_await(task, floe_loader_scan(loader, link->inode, floe_task_priority(task)));
            waits = true;
        } else if (link->kind == FLOE_FILE_LIST) {
            g_autoptr(GArray) manifests = floe_links_get(txn, link->inode);
            waits |= manifests && await_scans(loader, task, manifests);
        }
    }
    return waits;
}

static enum floe_step snapshot_step(floe_task *task, void *owner, uint64_t version, GError **error)
{
    floe_loader *loader = owner;
    g_autoptr(GArray) links = floe_links_load(loader->index, version);
    if (!links)
        return floe_task_await(task, floe_loader_scan(loader, version, floe_task_priority(task)));
    return await_scans(loader, task, links) ? FLOE_STEP_AGAIN : FLOE_STEP_DONE;
}

floe_task *floe_loader_scan_snapshot(floe_loader *loader, uint64_t version,
                                     enum floe_priority priority)
{
    return floe_task_start(loader->scheduler, snapshot_step, loader, version, priority);
}
