/* `lookup` and `readdir` answer from the index alone, but for the lookup of a
 * table that has yet to be loaded. The other methods wait for a task, and are then
 * run again. */
#include "src/replica/read/tree.h"

#include "src/base/log.h"
#include "src/replica/health.h"
#include "src/replica/index/drop.h"
#include "src/replica/read/reader.h"
#include "src/replica/read/traversal.h"
#include "src/replica/replica.h"
#include "src/replica/sync/publisher.h"

/* Which of the index's nodes the mount shows. */

enum visibility {
    HIDDEN,
    UNLISTED, /* there for whoever knows its name */
    LISTED,
};

/* A query that has begun on a dropped table may finish. */
static enum visibility table_visibility(const floe_replica *replica, floe_txn *txn, uint64_t inode)
{
    g_autoptr(floe_table) table = floe_table_get(txn, inode, NULL);
    if (!table || !floe_replica_wants(replica, table))
        return HIDDEN;
    if (floe_table_is_held(txn, table))
        return LISTED;
    if (table->state == FLOE_TABLE_DROPPED ||
        (table->state == FLOE_TABLE_WAITING && table->dropped_ms != 0))
        return UNLISTED;
    return table->state == FLOE_TABLE_SHOWN ? LISTED : HIDDEN;
}

struct search {
    const floe_replica *replica;
    floe_txn *txn;
    enum visibility best;
};

static enum visibility visibility_of(const floe_replica *replica, floe_txn *txn,
                                     const floe_node *node);

static bool consider(void *data, const floe_node *child)
{
    struct search *search = data;
    enum visibility visibility = visibility_of(search->replica, search->txn, child);
    search->best = MAX(search->best, visibility);
    return search->best != LISTED;
}

static enum visibility visibility_of(const floe_replica *replica, floe_txn *txn,
                                     const floe_node *node)
{
    if (node->table == node->inode)
        return table_visibility(replica, txn, node->inode);
    /* A table that is the root cannot leave the tree, so its contents do. */
    if (node->table == FLOE_ROOT_NODE && node->parent == FLOE_ROOT_NODE &&
        table_visibility(replica, txn, FLOE_ROOT_NODE) == HIDDEN)
        return HIDDEN;
    if (node->table == 0) {
        /* A namespace is as visible as the most visible thing in it. */
        struct search search = {replica, txn, HIDDEN};
        floe_node_each_child(txn, node->inode, 0, consider, &search);
        return search.best;
    }
    return LISTED;
}

/* Whether a table is in the tree ahead of its first version, which is on its way. */
static bool table_is_loading(const floe_replica *replica, const floe_table *table)
{
    if (table->state != FLOE_TABLE_SHOWN || table->published != 0 || table->newest == 0 ||
        table->newest == FLOE_TABLE_DROP || replica->config.publishes_complete)
        return false;
    g_autofree char *error = floe_health_error(replica->health, table->inode, FLOE_CONCERN_LOAD);
    return !error;
}

/* The log's line for each EIO that the mount gives. The kernel and engines repeat a
 * request that fails, so the very same line is written once in a while only. Thread-safe. */

typedef struct failure_log failure_log;

#define QUIET_MS 10000

struct failure_log {
    floe_replica *replica;
    pthread_mutex_t lock; /* guards the rest */
    GHashTable *said;     /* the set of lines since it was last emptied */
    int64_t emptied_ms;
};

static failure_log *failures_new(floe_replica *replica)
{
    failure_log *failures = g_new0(failure_log, 1);
    failures->replica = replica;
    pthread_mutex_init(&failures->lock, NULL);
    failures->said = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return failures;
}

static void failures_free(failure_log *failures)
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

static bool is_news(failure_log *failures, const char *line)
{
    FLOE_LOCK(&failures->lock);
    if (floe_now_ms() - failures->emptied_ms >= QUIET_MS) {
        g_hash_table_remove_all(failures->said);
        failures->emptied_ms = floe_now_ms();
    }
    return g_hash_table_add(failures->said, g_strdup(line));
}

/* Counts it, and logs "TABLE: CAUSE (EIO on OPERATION of PATH)". */
static void failures_note(failure_log *failures, const char *operation, uint64_t inode,
                          const GError *cause)
{
    failures->replica->served.failures++;
    g_autofree char *line = describe(failures->replica, operation, inode, cause);
    if (is_news(failures, line))
        floe_log("%s", line);
}

G_STATIC_ASSERT(FLOE_ROOT_NODE == FLOE_ROOT_INODE);

struct floe_tree {
    floe_replica *replica;
    floe_readahead *readahead;
    failure_log *failures;
    floe_checker *checker;
    floe_traversal *traversal;
};

floe_tree *floe_tree_new(floe_replica *replica)
{
    floe_tree *tree = g_new(floe_tree, 1);
    *tree = (floe_tree){.replica = replica,
                        .readahead = floe_readahead_new(replica->loader),
                        .failures = failures_new(replica),
                        .checker = floe_checker_new(replica),
                        .traversal = floe_traversal_new(replica)};
    return tree;
}

void floe_tree_free(floe_tree *tree)
{
    floe_readahead_free(tree->readahead);
    failures_free(tree->failures);
    floe_checker_free(tree->checker);
    floe_traversal_free(tree->traversal);
    g_free(tree);
}

/* A request that waits for a task. */
struct pending {
    floe_tree *tree;
    floe_request *request;
    floe_node *node;
};
typedef struct pending pending;

static void pending_free(pending *self)
{
    g_free(self->node);
    g_free(self);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(pending, pending_free)

static void wait_for(floe_task *task, floe_ended_fn *ended, pending self)
{
    floe_task_then(task, ended, g_memdup2(&self, sizeof self));
}

static bool fail_if(const pending *self, const GError *error)
{
    if (error)
        floe_table_fail_request(self->tree->replica, self->request, self->node->table, error);
    return error;
}

/* Replies with an error and returns NULL if the node cannot be had. */
static floe_node *load_node(floe_tree *tree, floe_request *request, uint64_t inode)
{
    g_autoptr(GError) error = NULL;
    floe_node *node = floe_node_load(tree->replica->index, inode, &error);
    if (!node && error->code == ENOENT)
        floe_reply_absent(request, ESTALE);
    else if (!node)
        floe_reply_failure(request, error);
    return node;
}

static enum floe_name_life name_life_of(const floe_node *node)
{
    if (node->type == FLOE_NODE_HINT)
        return FLOE_NAME_MOVES;
    return floe_node_is_above_files(node) ? FLOE_NAME_MAY_GO : FLOE_NAME_LASTS;
}

/* A file that is shorter than its table says may yet prove to have been caught half-written,
 * and be fetched again at another size. That is settled once it is whole. */
static bool may_grow(const floe_node *node, uint64_t size, bool is_complete)
{
    return node->kind == FLOE_FILE_PLAIN && size < node->size && !is_complete;
}

static struct floe_attr attr_of(floe_tree *tree, const floe_node *node)
{
    struct floe_attr attr = {.inode = node->inode,
                             .size = node->size,
                             .mtime_s = node->mtime_s,
                             .is_folder = floe_node_is_folder(node),
                             .name_life = name_life_of(node)};
    if (node->type != FLOE_NODE_FILE)
        return attr;
    g_autoptr(floe_txn) txn = floe_index_read(tree->replica->index);
    struct floe_object_state served =
        floe_object_peek(txn, floe_loader_served_object(tree->replica->loader, node));
    attr.size = served.size_known ? served.size : MIN(node->size, FLOE_OBJECT_MAX_BYTES);
    attr.size_is_guess = !served.size_known || may_grow(node, served.size, served.complete);
    return attr;
}

/* The node with this name, if it may be seen. Else replies with an error. */
static floe_node *find_entry(floe_tree *tree, floe_request *request, uint64_t folder,
                             const char *name)
{
    g_autoptr(floe_txn) txn = floe_index_read(tree->replica->index);
    g_autoptr(floe_node) node = floe_node_get(txn, floe_node_find(txn, folder, name), NULL);
    if (node && visibility_of(tree->replica, txn, node) != HIDDEN)
        return g_steal_pointer(&node);
    g_autoptr(GError) error = NULL;
    if (floe_txn_check(txn, &error))
        floe_reply_absent(request, ENOENT);
    else
        floe_reply_failure(request, error);
    return NULL;
}

/* The table that a request is about, if it shows no version yet and may soon. */
static floe_table *unloaded_table(floe_tree *tree, uint64_t inode)
{
    g_autoptr(floe_txn) txn = floe_index_read(tree->replica->index);
    g_autoptr(floe_table) table = floe_table_get(txn, inode, NULL);
    return table && table_is_loading(tree->replica, table) ? g_steal_pointer(&table) : NULL;
}

static floe_task *start_loading(floe_tree *tree, const floe_table *table)
{
    return floe_publisher_load_now(tree->replica->publisher, table->inode, table->newest);
}

static void resume_lookup(void *data, const GError *error)
{
    g_autoptr(pending) self = data;
    g_autoptr(floe_node) node =
        find_entry(self->tree, self->request, self->node->parent, self->node->name);
    if (node)
        floe_reply_attr(self->request, attr_of(self->tree, node));
}

/* A table that could not be loaded is not empty: reading it is an error. */
static bool fail_if_broken(floe_tree *tree, floe_request *request, const floe_node *folder)
{
    g_autoptr(floe_table) table = floe_table_load(tree->replica->index, folder->table, NULL);
    g_autofree char *why =
        table && table->published == 0
            ? floe_health_error(tree->replica->health, table->inode, FLOE_CONCERN_LOAD)
            : NULL;
    g_autoptr(GError) error = why ? g_error_new_literal(FLOE_ERROR, EIO, why) : NULL;
    if (error)
        floe_reply_failure(request, error);
    return error;
}

static bool fail_if_incomplete(floe_tree *tree, floe_request *request, const floe_node *folder)
{
    g_autoptr(GError) gap = floe_traversal_gap(tree->traversal, folder->table);
    if (gap)
        floe_reply_failure(request, gap);
    return gap;
}

static void lookup(void *data, floe_request *request, uint64_t inode, const char *name)
{
    floe_tree *tree = data;
    g_autoptr(floe_node) folder = load_node(tree, request, inode);
    if (!folder ||
        (folder->type == FLOE_NODE_METADATA_FOLDER && fail_if_broken(tree, request, folder)))
        return;
    if (g_str_equal(name, FLOE_INCOMPLETE_NAME) && fail_if_incomplete(tree, request, folder))
        return;
    g_autoptr(floe_node) node = find_entry(tree, request, inode, name);
    g_autoptr(floe_table) table =
        node && node->table == node->inode ? unloaded_table(tree, node->inode) : NULL;
    if (node && node->type == FLOE_NODE_FILE && node->kind == FLOE_FILE_PLAIN)
        floe_readahead_note_lookup(tree->readahead, node);
    if (table)
        wait_for(start_loading(tree, table), resume_lookup,
                 (pending){tree, request, .node = g_steal_pointer(&node)});
    else if (node)
        floe_reply_attr(request, attr_of(tree, node));
}

/* The file's object if it can be served now; else NULL, with an error or without. */
static floe_object *open_served(floe_tree *tree, const floe_node *node, GError **error)
{
    floe_replica *replica = tree->replica;
    g_autoptr(floe_object) object =
        floe_object_open(replica->cache, floe_loader_served_object(replica->loader, node), error);
    uint64_t size;
    if (!object || !floe_object_size(object, &size))
        return NULL;
    if (node->kind == FLOE_FILE_PLAIN)
        return g_steal_pointer(&object);
    /* A rewrite is durable before it is visible. */
    g_autoptr(floe_txn) txn = floe_index_read(replica->index);
    bool is_durable =
        floe_object_peek(txn, floe_loader_served_object(replica->loader, node)).complete;
    return is_durable ? g_steal_pointer(&object) : NULL;
}

static floe_object *open_prepared(const pending *self, const GError *failure, GError **error)
{
    floe_object *object = failure ? NULL : open_served(self->tree, self->node, error);
    if (failure)
        floe_fail_with(error, failure);
    else if (!object && !*error)
        floe_fail(error, EIO, "%s: it could not be kept in the cache", self->node->path);
    return object;
}

static floe_task *start_preparing(floe_tree *tree, const floe_node *node)
{
    floe_loader *loader = tree->replica->loader;
    return node->kind == FLOE_FILE_PLAIN
               ? floe_loader_fetch(loader, node, FLOE_SIZE_ONLY, FLOE_PRIORITY_READ)
               : floe_loader_rewrite(loader, node->inode, FLOE_PRIORITY_READ);
}

static void resume_getattr(void *data, const GError *failure)
{
    g_autoptr(pending) self = data;
    g_autoptr(GError) error = NULL;
    g_autoptr(floe_object) object = open_prepared(self, failure, &error);
    /* With the primary gone, the manifest's word is good enough for `ls -l`. */
    if (self->node->kind != FLOE_FILE_PLAIN && fail_if(self, error))
        return;
    struct floe_attr attr = attr_of(self->tree, self->node);
    if (object && floe_object_size(object, &attr.size))
        attr.size_is_guess = may_grow(self->node, attr.size, floe_object_is_durable(object));
    floe_reply_attr(self->request, attr);
}

static void getattr(void *data, floe_request *request, uint64_t inode)
{
    floe_tree *tree = data;
    g_autoptr(floe_node) node = load_node(tree, request, inode);
    if (!node)
        return;
    struct floe_attr attr = attr_of(tree, node);
    if (!attr.size_is_guess) {
        floe_reply_attr(request, attr);
        return;
    }
    floe_task *preparing = start_preparing(tree, node);
    wait_for(preparing, resume_getattr, (pending){tree, request, .node = g_steal_pointer(&node)});
}

static void reply_reader(floe_tree *tree, floe_request *request, floe_node *node,
                         floe_object *object)
{
    floe_reader *reader =
        floe_reader_new(tree->replica, tree->readahead, tree->checker, node, object);
    floe_reply_file(request, reader, floe_reader_size(reader));
}

static void resume_open(void *data, const GError *failure)
{
    g_autoptr(pending) self = data;
    g_autoptr(GError) error = NULL;
    floe_object *object = open_prepared(self, failure, &error);
    if (!fail_if(self, error))
        reply_reader(self->tree, self->request, g_steal_pointer(&self->node), object);
}

static void open_file(void *data, floe_request *request, uint64_t inode)
{
    floe_tree *tree = data;
    floe_node *node = load_node(tree, request, inode);
    if (!node)
        return;
    floe_object *object = node->type == FLOE_NODE_FILE ? open_served(tree, node, NULL) : NULL;
    if (object || node->type == FLOE_NODE_HINT)
        reply_reader(tree, request, node, object);
    else
        wait_for(start_preparing(tree, node), resume_open, (pending){tree, request, .node = node});
}

static void reply_to_walk(floe_tree *tree, floe_request *request, uint64_t table)
{
    g_autoptr(GError) gap = floe_traversal_gap(tree->traversal, table);
    if (gap)
        floe_reply_incomplete(request);
    else
        floe_reply_ready(request);
}

static void resume_walk(void *data, const GError *error)
{
    g_autoptr(pending) self = data;
    if (!fail_if(self, error))
        reply_to_walk(self->tree, self->request, self->node->table);
}

static bool is_walk(floe_tree *tree, const floe_request *request, const floe_node *folder)
{
    g_autofree char *program = floe_request_program(request);
    g_autoptr(floe_txn) txn = floe_index_read(tree->replica->index);
    return floe_traversal_is_walk(txn, folder, program);
}

/* A namespace's listing is right only once its tables have said whether they want
 * to be in it. */
struct loading {
    floe_tree *tree;
    floe_txn *txn;
    floe_request *request;
    atomic_uint left;
};

static void on_table_loaded(void *data, const GError *error)
{
    struct loading *loading = data;
    if (--loading->left > 0)
        return;
    floe_reply_ready(loading->request);
    g_free(loading);
}

static bool load_child(void *data, const floe_node *child)
{
    struct loading *loading = data;
    g_autoptr(floe_table) table = floe_table_get(loading->txn, child->inode, NULL);
    if (table && table_is_loading(loading->tree->replica, table)) {
        loading->left++;
        floe_task_then(start_loading(loading->tree, table), on_table_loaded, loading);
    }
    return true;
}

static void open_namespace(floe_tree *tree, floe_request *request, uint64_t inode)
{
    g_autoptr(floe_txn) txn = floe_index_read(tree->replica->index);
    struct loading *loading = g_new(struct loading, 1);
    *loading = (struct loading){tree, txn, request, 1};
    floe_node_each_child(txn, inode, 0, load_child, loading);
    on_table_loaded(loading, NULL);
}

static void open_folder(void *data, floe_request *request, uint64_t inode)
{
    floe_tree *tree = data;
    g_autoptr(floe_node) folder = load_node(tree, request, inode);
    if (!folder || fail_if_broken(tree, request, folder))
        return;
    if (folder->table == 0) {
        open_namespace(tree, request, inode);
        return;
    }
    if (!is_walk(tree, request, folder)) {
        floe_reply_ready(request);
        return;
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(floe_table) table = floe_table_load(tree->replica->index, folder->table, &error);
    if (!table) {
        floe_reply_failure(request, error);
        return;
    }
    floe_task *preparing = floe_traversal_prepare(tree->traversal, table, inode == table->inode);
    if (preparing)
        wait_for(preparing, resume_walk, (pending){tree, request, g_steal_pointer(&folder)});
    else
        reply_to_walk(tree, request, table->inode);
}

struct lister {
    floe_replica *replica;
    floe_txn *txn;
    floe_entry_fn *add;
    void *listing;
};

static bool list_child(void *data, const floe_node *node)
{
    const struct lister *lister = data;
    if (visibility_of(lister->replica, lister->txn, node) != LISTED ||
        floe_traversal_is_unread(lister->replica->loader, lister->txn, node))
        return true;
    return lister->add(lister->listing, node->name, node->inode, floe_node_is_folder(node),
                       node->inode);
}

static bool list_folder(void *data, uint64_t folder, uint64_t cursor, floe_entry_fn *add,
                        void *listing, GError **error)
{
    const floe_tree *tree = data;
    g_autoptr(floe_txn) txn = floe_index_read(tree->replica->index);
    floe_node_each_child(txn, folder, cursor, list_child,
                         &(struct lister){tree->replica, txn, add, listing});
    return floe_txn_check(txn, error);
}

static void read_file(void *tree, floe_request *request, void *reader, struct floe_range range)
{
    floe_reader_read(reader, request, range);
}

static int backing_fd(void *tree, void *reader, bool is_needed)
{
    return floe_reader_backing_fd(reader, is_needed);
}

static bool keeps_pages(void *tree, void *reader)
{
    return !floe_reader_was_withdrawn(reader);
}

static void release(void *tree, void *reader)
{
    floe_reader_free(reader);
}

static char *get_xattr(void *data, uint64_t inode, const char *name)
{
    const floe_tree *tree = data;
    if (g_str_equal(name, FLOE_XATTR_CACHE))
        return g_strdup(tree->replica->config.cache_folder);
    if (!g_str_equal(name, FLOE_XATTR_PATH))
        return NULL;
    g_autoptr(floe_txn) txn = floe_index_read(tree->replica->index);
    return floe_node_path(txn, inode);
}

static void note_failure(void *data, const char *operation, uint64_t inode, const GError *cause)
{
    const floe_tree *tree = data;
    failures_note(tree->failures, operation, inode, cause);
}

const struct floe_tree_ops floe_replica_tree_ops = {
    .lookup = lookup,
    .getattr = getattr,
    .opendir = open_folder,
    .readdir = list_folder,
    .open = open_file,
    .read = read_file,
    .backing_fd = backing_fd,
    .keeps_pages = keeps_pages,
    .release = release,
    .getxattr = get_xattr,
    .failed = note_failure,
};
