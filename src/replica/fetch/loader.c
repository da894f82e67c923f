#include "src/replica/fetch/loader.h"

#include "cache/space.h"

#define BIG_METADATA_BYTES ((size_t)1 << 20)

floe_plan *floe_plan_new(floe_cache *cache, floe_stores *stores, struct floe_locator locator,
                         const char *root)
{
    floe_plan *plan = g_new(floe_plan, 1);
    *plan = (floe_plan){.cache = cache,
                        .index = floe_cache_index(cache),
                        .stores = stores,
                        .scheduler = floe_scheduler_new(),
                        .locator = locator,
                        .root = root};
    plan->fetcher = floe_fetcher_new(stores, plan->scheduler);
    plan->committer = floe_committer_new(plan->index, plan->scheduler);
    pthread_mutex_init(&plan->big_metadata_lock, NULL);
    pthread_mutex_init(&plan->answers_lock, NULL);
    plan->answers = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free,
                                          (GDestroyNotify)g_hash_table_unref);
    return plan;
}

void floe_plan_free(floe_plan *plan)
{
    floe_scheduler_free(plan->scheduler);
    floe_committer_free(plan->committer);
    floe_fetcher_free(plan->fetcher);
    pthread_mutex_destroy(&plan->big_metadata_lock);
    pthread_mutex_destroy(&plan->answers_lock);
    g_hash_table_unref(plan->answers);
    g_free(plan);
}

static char *resolve(floe_plan *plan, const floe_node *node, GError **error)
{
    /* The catalog names this one, and is trusted as the user is. */
    if (node->kind == FLOE_FILE_METADATA)
        return g_strdup(node->path);
    g_autoptr(floe_table) table = floe_table_load(plan->index, node->table, error);
    return table ? floe_locator_resolve(&plan->locator, &table->placement, node->path, error)
                 : NULL;
}

char *floe_plan_locate(floe_plan *plan, const floe_node *node, GError **error)
{
    g_autofree char *uri = resolve(plan, node, error);
    if (uri && floe_stores_check(plan->stores, uri, error))
        return g_steal_pointer(&uri);
    g_prefix_error(error, "%s: ", uri ? uri : node->path);
    return NULL;
}

/* A new version must leave room for the files without which it could not be read. */
static enum floe_claim claim_of(const floe_node *node, enum floe_priority priority)
{
    if (node->kind == FLOE_FILE_PLAIN)
        return FLOE_CLAIM_DATA;
    return node->kind != FLOE_FILE_METADATA && priority == FLOE_PRIORITY_READ ? FLOE_CLAIM_URGENT
                                                                              : FLOE_CLAIM_METADATA;
}

floe_task *floe_plan_fetch(floe_plan *plan, const floe_node *node, struct floe_range range,
                           enum floe_priority priority)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *uri = floe_plan_locate(plan, node, &error);
    g_autoptr(floe_object) object =
        uri ? floe_object_open(plan->cache, node->object, &error) : NULL;
    if (!object || !floe_object_claim(object, claim_of(node, priority), range, node->size, &error))
        return floe_task_failed(plan->scheduler, error);
    struct floe_fetchable remote = {.object = object,
                                    .uri = uri,
                                    .claimed_size = node->size,
                                    .claimed_entries = node->entries,
                                    .kind = node->kind};
    return floe_fetcher_get(plan->fetcher, &remote, range, priority);
}

floe_task *floe_plan_flush(floe_plan *plan)
{
    floe_task *promise = floe_promise_new(plan->scheduler, FLOE_PRIORITY_READ, NULL, NULL);
    floe_cache_flush(plan->cache, floe_promise_end, promise);
    return promise;
}

static bool parse(floe_plan *plan, floe_task *task, const floe_node *node, floe_object *original,
                  floe_parse_fn *work, GError **error)
{
    g_autoptr(GBytes) mapped = floe_object_map(original, error);
    if (!mapped)
        return false;
    struct floe_span bytes = floe_span_of_bytes(mapped);
    if (node->kind != FLOE_FILE_METADATA || bytes.size < BIG_METADATA_BYTES)
        return work(plan, task, node, bytes, error);
    FLOE_LOCK(&plan->big_metadata_lock);
    return work(plan, task, node, bytes, error);
}

/* A metadata file can be refused for what a version asks of it, and others may share it. */
static bool is_json(floe_plan *plan, floe_object *original)
{
    g_autoptr(GBytes) bytes = floe_object_map(original, NULL);
    if (!bytes)
        return true;
    FLOE_LOCK(&plan->big_metadata_lock);
    g_autoptr(json_t) json = floe_metadata_json(floe_span_of_bytes(bytes), NULL);
    return json;
}

/* A file that has never parsed has never been served. It may have been caught
 * half-written, so the next attempt asks the primary again. */
static void discard_if_unsound(floe_plan *plan, const floe_node *node, floe_object *original,
                               const GError *error)
{
    if (error->code != EBADMSG || (node->kind == FLOE_FILE_METADATA && is_json(plan, original)))
        return;
    g_autoptr(floe_txn) txn = floe_index_read(plan->index);
    if (!floe_links_exist(txn, node->inode) && floe_txn_check(txn, NULL))
        floe_object_discard(original);
}

enum floe_step floe_plan_parse(floe_plan *plan, floe_task *task, const floe_node *node,
                               floe_parse_fn *work, GError **error)
{
    g_autoptr(floe_object) original = floe_object_open(plan->cache, node->object, error);
    if (original && floe_object_is_complete(original) &&
        parse(plan, task, node, original, work, error))
        return FLOE_STEP_DONE;
    /* It may also have proved damaged just now. */
    if (original && (!*error || !floe_object_is_complete(original))) {
        g_clear_error(error);
        return floe_task_await(
            task, floe_plan_fetch(plan, node, FLOE_WHOLE_FILE, floe_task_priority(task)));
    }
    if (original)
        discard_if_unsound(plan, node, original, *error);
    g_autofree char *uri = resolve(plan, node, NULL);
    g_prefix_error(error, "%s: ", uri ? uri : node->path);
    return FLOE_STEP_FAILED;
}
