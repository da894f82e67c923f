/* A poll walks the namespaces and loads each table as it is found. Of a table,
 * only its metadata file's location is kept: the file itself is read from the
 * store, where it is whole and never changes. */
#include "src/catalog/rest/rest.h"

#include "src/base/thread.h"
#include "src/base/uri.h"
#include "src/catalog/rest/vending.h"
#include "src/catalog/rest/walk.h"
#include "src/store/vended.h"

#define MAX_TABLES 1000000
#define MIN_RENEWAL_MS 500
/* After a failed renewal, or one that brought credentials which seem expired already. */
#define RETRY_RENEWAL_MS 5000

struct rest {
    struct floe_catalog catalog;
    struct floe_rest_server server;
    struct floe_filter filter;
    floe_vended_credentials *vended;
    bool wants_credentials;
    bool is_configured;
    GHashTable *tables; /* path -> struct table */
    bool is_full;
    bool has_had_tables;
    GPtrArray *other_names; /* for floe_walk_add_other_names */
};

struct table {
    struct rest *rest;
    char *path;
    char *route;    /* NULL while it is only remembered */
    bool is_listed; /* by this poll */
    bool is_known;  /* to have existed; else an --include only spells its name */

    /* From the latest load: */
    char *metadata_uri;
    char *etag;
    GError *error;
    bool is_absent;
    int64_t renew_ms; /* when its credentials are due, by the wall clock; 0 for never */
};

static void table_free(void *data)
{
    struct table *table = data;
    g_free(table->path);
    g_free(table->route);
    g_free(table->metadata_uri);
    g_free(table->etag);
    g_clear_error(&table->error);
    g_free(table);
}

static bool needs_credentials(const struct table *table)
{
    return (table->renew_ms != 0 && floe_wall_ms() >= table->renew_ms) ||
           floe_vended_credentials_are_rejected(table->rest->vended, table->path);
}

static void take_credentials(struct table *table, const json_t *result)
{
    const struct rest *rest = table->rest;
    int64_t expiry_ms, now_ms = floe_wall_ms();
    g_autoptr(GHashTable) offers = floe_rest_offers(rest->server.properties, result, &expiry_ms);
    floe_vended_credentials_put(rest->vended, table->path, offers);
    if (expiry_ms == 0 || !rest->wants_credentials)
        table->renew_ms = 0;
    else if (expiry_ms <= now_ms)
        table->renew_ms = now_ms + RETRY_RENEWAL_MS;
    else
        table->renew_ms = now_ms + MAX((expiry_ms - now_ms) / 2, MIN_RENEWAL_MS);
}

static void take_result(struct table *table, const struct floe_api_reply *reply)
{
    const char *location = floe_json_string(reply->json, "metadata-location");
    g_clear_pointer(&table->etag, g_free);
    if (!location || !*location) {
        floe_fail(
            &table->error, ENODATA,
            "the catalog gives no metadata-location for it, as for a table not yet committed");
        return;
    }
    g_free(table->metadata_uri);
    table->metadata_uri = floe_uri_canonical(location);
    table->etag = g_strdup(reply->etag);
    take_credentials(table, reply->json);
}

static void on_loaded(void *data, const struct floe_api_reply *reply)
{
    struct table *table = data;
    g_clear_error(&table->error);
    table->is_absent = reply->error && reply->error->code == ENOENT && reply->status == 404;
    if (reply->error)
        floe_fail_with(&table->error, reply->error);
    else if (reply->json)
        take_result(table, reply);
    if (!table->error)
        return;
    floe_vended_credentials_release(table->rest->vended, table->path);
    if (table->renew_ms != 0)
        table->renew_ms = MAX(table->renew_ms, floe_wall_ms() + RETRY_RENEWAL_MS);
}

static void load(struct table *table)
{
    const struct rest *rest = table->rest;
    g_autofree char *path = g_strconcat(rest->server.root, table->route, NULL);
    const char *delegation[] = {"x-iceberg-access-delegation: vended-credentials", NULL};
    struct floe_api_request request = {
        .path = path,
        .query = (const char *[]){"snapshots", "refs", NULL},
        .headers = rest->wants_credentials ? delegation : NULL,
        /* A 304 carries no credentials. */
        .etag = needs_credentials(table) ? NULL : table->etag,
    };
    floe_api_submit(rest->server.api, &request, on_loaded, table);
}

static struct table *add_table(struct rest *rest, const char *path)
{
    struct table *table = g_new(struct table, 1);
    *table = (struct table){.rest = rest, .path = g_strdup(path)};
    g_hash_table_insert(rest->tables, table->path, table);
    return table;
}

static void remember(struct floe_catalog *catalog, const char *path)
{
    struct rest *rest = (struct rest *)catalog;
    add_table(rest, path)->is_known = true;
    rest->has_had_tables = true;
}

static void on_found(void *data, const char *path, const char *route)
{
    struct rest *rest = data;
    struct table *table = g_hash_table_lookup(rest->tables, path);
    if (!table && g_hash_table_size(rest->tables) >= MAX_TABLES) {
        rest->is_full = true;
        return;
    }
    if (!table)
        table = add_table(rest, path);
    if (table->is_listed)
        return;
    table->is_listed = table->is_known = true;
    g_free(table->route);
    table->route = g_strdup(route);
    load(table);
}

static void unlist(void *path, void *table, void *unused)
{
    ((struct table *)table)->is_listed = false;
}

/* Pages shift under a listing, and a listing may be stale, so only the catalog's own 404 drops
 * a table. */
static void load_if_unlisted(void *path, void *data, void *unused)
{
    struct table *table = data;
    if (table->is_listed)
        return;
    if (!table->route)
        table->route = floe_rest_route(&table->rest->server, path);
    table->is_absent = !table->route;
    if (table->route)
        load(table);
}

static void note_finding(void *path, void *data, void *lookup)
{
    struct table *table = data;
    table->is_known |= table->metadata_uri != NULL;
    if (table->is_absent && !table->is_listed)
        floe_lookup_note(lookup, path, FLOE_FINDING_ABSENT);
    else
        floe_lookup_note(lookup, path, table->is_known ? FLOE_FINDING_TABLE : FLOE_FINDING_UNKNOWN);
}

static void load_named(struct rest *rest, floe_lookup *lookup)
{
    if (!*rest->filter.include)
        return;
    g_hash_table_foreach(rest->tables, note_finding, lookup);
    g_auto(GStrv) paths = floe_lookup_paths(lookup);
    for (char **path = paths; *path; path++) {
        g_autofree char *route = floe_rest_route(&rest->server, *path);
        if (!route)
            continue;
        struct table *table = add_table(rest, *path);
        table->route = g_steal_pointer(&route);
        load(table);
    }
    floe_api_run(rest->server.api);
    g_hash_table_foreach(rest->tables, note_finding, lookup);
}

/* A 404 may also be a wrong address's, so it counts only from a catalog that has had tables. */
static gboolean is_answered(void *path, void *data, void *unused)
{
    const struct table *table = data;
    return !table->error || (table->is_absent && table->rest->has_had_tables);
}

/* Returns whether the table is dropped, or never was one. */
static gboolean report(void *path, void *data, void *into)
{
    const struct table *table = data;
    floe_listing *listing = into;
    if (table->is_absent && !table->is_listed) {
        floe_vended_credentials_retire(table->rest->vended, table->path);
        return TRUE;
    }
    if (!table->is_known) {
        if (table->error && !floe_lookup_is_refusal(table->error) && !listing->gap)
            floe_fail(&listing->gap, table->error->code, "%s: %s", table->path,
                      table->error->message);
        return TRUE;
    }
    table->rest->has_had_tables = true;
    struct floe_catalog_entry *entry = floe_listing_add(listing, table->path);
    if (table->error)
        entry->error = g_error_copy(table->error);
    else
        entry->metadata_uri = g_strdup(table->metadata_uri);
    return FALSE;
}

static void on_name(void *data, const char *path, const char *route)
{
    floe_listing *listing = data;
    if (listing->entries->len < MAX_TABLES)
        floe_listing_add(listing, path);
}

static void list_names(void *server, floe_walk *walk)
{
    floe_rest_walk(server, walk, on_name, walk->listing, NULL);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp((*(struct floe_catalog_entry *const *)a)->path,
                  (*(struct floe_catalog_entry *const *)b)->path);
}

static floe_listing *poll_server(struct rest *rest, GError **error)
{
    if (!rest->is_configured && !floe_rest_configure(&rest->server, error))
        return NULL;
    g_autoptr(floe_listing) listing = floe_listing_new();
    g_hash_table_foreach(rest->tables, unlist, NULL);
    rest->is_full = false;
    /* After a failure the server may be another, with another prefix. */
    rest->is_configured = false;
    g_auto(floe_walk) walk = floe_walk_make(rest->server.api, &rest->filter, listing);
    if (!floe_rest_walk(&rest->server, &walk, on_found, rest, error))
        return NULL;
    if (rest->is_full && !listing->gap)
        floe_fail(&listing->gap, E2BIG, "the catalog has over %d tables; choose with --include",
                  MAX_TABLES);
    g_hash_table_foreach(rest->tables, load_if_unlisted, NULL);
    floe_api_run(rest->server.api);
    g_autoptr(floe_lookup) lookup = floe_lookup_new(&rest->filter, "");
    load_named(rest, lookup);
    bool has_answer = g_hash_table_find(rest->tables, is_answered, NULL);
    g_hash_table_foreach_remove(rest->tables, report, listing);
    if (!floe_walk_end(&walk, lookup, has_answer, error))
        return NULL;
    rest->is_configured = true;
    floe_walk_add_other_names(&walk, &rest->other_names, list_names, &rest->server);
    g_ptr_array_sort(listing->entries, compare_entries);
    return g_steal_pointer(&listing);
}

static floe_listing *list(struct floe_catalog *catalog, GError **error)
{
    struct rest *rest = (struct rest *)catalog;
    floe_listing *listing = poll_server(rest, error);
    floe_vended_credentials_expect(rest->vended, false);
    return listing;
}

static void load_if_due(void *path, void *table, void *unused)
{
    if (needs_credentials(table))
        load(table);
}

static void refresh(struct floe_catalog *catalog)
{
    const struct rest *rest = (struct rest *)catalog;
    g_hash_table_foreach(rest->tables, load_if_due, NULL);
    floe_api_run(rest->server.api);
}

static void catalog_free(struct floe_catalog *catalog)
{
    struct rest *rest = (struct rest *)catalog;
    g_hash_table_unref(rest->tables);
    g_clear_pointer(&rest->other_names, g_ptr_array_unref);
    floe_rest_server_clear(&rest->server);
    g_free(rest);
}

struct floe_catalog *floe_rest_catalog_new(const struct floe_catalog_config *config)
{
    const char *url = config->source + strlen("rest+");
    struct rest *rest = g_new(struct rest, 1);
    *rest = (struct rest){
        .catalog = {.list = list, .free = catalog_free, .refresh = refresh, .remember = remember},
        .server = {.api = floe_api_new(FLOE_DIALECT_ICEBERG, url, config->settings, config->stores),
                   .settings = config->settings},
        .filter = config->filter,
        .vended = floe_stores_vended(config->stores),
        .wants_credentials = !floe_s3_settings_have_credentials(config->settings),
        .tables = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, table_free),
    };
    floe_vended_credentials_expect(rest->vended, true);
    return &rest->catalog;
}

const char *const floe_rest_settings[] = {"warehouse", "prefix", "namespace-separator",
                                          "rest-page-size", NULL};
