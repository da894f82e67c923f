/* Every page is asked for by hash, so commits that land meanwhile change nothing. A
 * page's JSON is dropped as soon as its tables are noted, at some 200 bytes each. */
#include "src/catalog/nessie_commit.h"

#include "src/catalog/nessie_reply.h"
#include "src/store/uri.h"

#include <inttypes.h>

#define MAX_TABLES 1000000

struct table {
    char *path;
    char *metadata_uri; /* NULL if Nessie withholds it */
    struct floe_overrides overrides;
};

struct floe_nessie_commit {
    floe_api *api;
    const struct floe_catalog_config *config;
    char *ref;
    bool is_detached;
    char *hash;
    bool seeks_time; /* `hash` is still the head's, from which the first page looks back */
    floe_paging pages;
    GArray *tables;
    GPtrArray *passed_over; /* paths of the tables that the filter does not want */
    GError *error;
};

static void table_clear(void *data)
{
    struct table *table = data;
    g_free(table->path);
    g_free(table->metadata_uri);
}

void floe_nessie_commit_free(floe_nessie_commit *commit)
{
    g_free(commit->ref);
    g_free(commit->hash);
    floe_paging_clear(&commit->pages);
    g_array_unref(commit->tables);
    g_ptr_array_unref(commit->passed_over);
    g_clear_error(&commit->error);
    g_free(commit);
}

/* NULL if the key is not a list of names. */
static char *path_of(const floe_nessie_commit *commit, const json_t *key)
{
    const json_t *elements = json_object_get(key, "elements");
    g_autofree char *path =
        commit->config->filter.has_ref_folders ? floe_catalog_path("", commit->ref) : g_strdup("");
    for (size_t i = 0; i < json_array_size(elements); i++) {
        const json_t *element = json_array_get(elements, i);
        const char *name = json_string_value(element);
        if (!name || strlen(name) != json_string_length(element))
            return NULL;
        g_autofree char *folder = path;
        path = floe_catalog_path(folder, name);
    }
    return json_array_size(elements) > 0 ? g_steal_pointer(&path) : NULL;
}

/* For a snapshot of -1, Iceberg's own Nessie client keeps the metadata file's. */
static int64_t override_of(const json_t *content, const char *key)
{
    int64_t id = floe_json_integer(content, key, -1);
    return id == -1 ? FLOE_AS_RECORDED : id;
}

struct floe_overrides floe_nessie_overrides(const json_t *content)
{
    return (struct floe_overrides){.snapshot_id = override_of(content, "snapshotId"),
                                   .schema_id = override_of(content, "schemaId"),
                                   .spec_id = override_of(content, "specId"),
                                   .sort_order_id = override_of(content, "sortOrderId")};
}

static struct table table_of(char *path, const json_t *content)
{
    const char *location = floe_json_string(content, "metadataLocation");
    return (struct table){
        .path = path,
        .metadata_uri = location && *location ? floe_uri_canonical(location) : NULL,
        .overrides = floe_nessie_overrides(content),
    };
}

static bool note_entry(floe_nessie_commit *commit, const json_t *entry, GError **error)
{
    const char *type = floe_json_string(entry, "type");
    if (type && !g_str_equal(type, "ICEBERG_TABLE"))
        return true;
    g_autofree char *path = path_of(commit, json_object_get(entry, "name"));
    if (!type || !path)
        return floe_nessie_lacks(error, "an entry's type or name");
    if (!floe_filter_wants(&commit->config->filter, path)) {
        if (commit->passed_over->len < MAX_TABLES)
            g_ptr_array_add(commit->passed_over, g_steal_pointer(&path));
        return true;
    }
    if (commit->tables->len >= MAX_TABLES)
        return floe_fail(error, E2BIG, "it holds over %d tables; choose some with --include",
                         MAX_TABLES);
    struct table table = table_of(g_steal_pointer(&path), json_object_get(entry, "content"));
    g_array_append_val(commit->tables, table);
    return true;
}

/* A page says which commit it shows. */
static bool pin(floe_nessie_commit *commit, const json_t *reply, GError **error)
{
    const char *hash = floe_json_string(json_object_get(reply, "effectiveReference"), "hash");
    if (!floe_nessie_is_hash(hash))
        return floe_nessie_lacks(error, "the hash of its commit");
    if (!commit->seeks_time && !g_str_has_prefix(hash, commit->hash))
        return floe_fail(error, EBADMSG, "the catalog sent a page of commit %s instead", hash);
    g_free(commit->hash);
    commit->hash = g_strdup(hash);
    commit->seeks_time = false;
    return true;
}

static bool note_page(floe_nessie_commit *commit, const struct floe_api_reply *reply,
                      GError **error)
{
    if (reply->error)
        return floe_fail_with(error, reply->error);
    const json_t *entries = floe_nessie_page(reply->json, "entries", &commit->pages, error);
    if (!entries || !pin(commit, reply->json, error))
        return false;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (!note_entry(commit, json_array_get(entries, i), error))
            return false;
    }
    return true;
}

static floe_api_fn on_page;

static void ask_for_page(floe_nessie_commit *commit)
{
    g_autofree char *ref = floe_uri_encode(commit->is_detached ? "" : commit->ref, NULL);
    g_autoptr(GString) path = g_string_new("");
    g_string_printf(path, "/trees/%s@%s", ref, commit->hash);
    if (commit->seeks_time)
        g_string_append_printf(path, "*%" PRId64, MAX(commit->config->at.number, 0));
    g_string_append(path, "/entries");
    const char *query[] = {
        "content",           "true", "max-records", FLOE_NESSIE_PAGE_SIZE, "page-token",
        commit->pages.token, NULL};
    floe_api_submit(commit->api, &(struct floe_api_request){.path = path->str, .query = query},
                    on_page, commit);
}

static void on_page(void *data, const struct floe_api_reply *reply)
{
    floe_nessie_commit *commit = data;
    if (!note_page(commit, reply, &commit->error))
        g_prefix_error(&commit->error, "%s@%s: ", commit->is_detached ? "" : commit->ref,
                       commit->hash);
    else if (commit->pages.token)
        ask_for_page(commit);
    else
        floe_paging_clear(&commit->pages);
}

floe_nessie_commit *floe_nessie_commit_read(floe_api *api, const struct floe_catalog_config *config,
                                            const struct floe_nessie_head *head)
{
    floe_nessie_commit *commit = g_new(floe_nessie_commit, 1);
    *commit = (floe_nessie_commit){
        .api = api,
        .config = config,
        .ref = g_strdup(head->name),
        .is_detached = head->is_detached,
        .hash = g_strdup(head->hash),
        .seeks_time = config->at.kind == FLOE_POINT_TIME,
        .tables = g_array_new(false, false, sizeof(struct table)),
        .passed_over = g_ptr_array_new_with_free_func(g_free),
    };
    g_array_set_clear_func(commit->tables, table_clear);
    ask_for_page(commit);
    return commit;
}

const GError *floe_nessie_commit_error(const floe_nessie_commit *commit)
{
    return commit->error;
}

bool floe_nessie_commit_is(const floe_nessie_commit *commit, const char *hash)
{
    return g_str_equal(commit->hash, hash);
}

void floe_nessie_commit_list(const floe_nessie_commit *commit, floe_listing *listing)
{
    g_ptr_array_add(listing->groups, g_strdup(commit->ref));
    for (guint i = 0; i < commit->passed_over->len; i++)
        floe_listing_pass_over(listing, commit->passed_over->pdata[i]);
    for (guint i = 0; i < commit->tables->len; i++) {
        const struct table *table = &g_array_index(commit->tables, struct table, i);
        struct floe_catalog_entry *entry = floe_listing_add(listing, table->path);
        entry->group = g_strdup(commit->ref);
        entry->metadata_uri = g_strdup(table->metadata_uri);
        entry->overrides = table->overrides;
        if (!table->metadata_uri)
            floe_fail(&entry->error, ENODATA,
                      "Nessie gives it no metadata location; check the permission to read it");
    }
}
