/* GetTables gives each table's metadata file, so a poll costs one request for
 * each page of databases and of tables, and none for each table. */
#include "src/catalog/glue.h"

#include "src/catalog/api.h"
#include "src/catalog/api_walk.h"
#include "src/catalog/auth_aws.h"
#include "src/store/setting.h"
#include "src/store/uri.h"

#define PAGE_SIZE 100
#define MAX_DATABASES 100000
#define MAX_TABLES 1000000

struct glue {
    struct floe_catalog catalog;
    floe_api *api;
    const char *id; /* NULL for the account's own catalog */
    struct floe_filter filter;
};

struct poll {
    const struct glue *glue;
    floe_listing *listing;
    GHashTable *seen; /* the set of paths, of databases and of tables */
    unsigned databases;
    GError *error;
};

/* One paged listing: of a database's tables, or of the databases. */
struct survey {
    struct poll *poll;
    char *database;
    char *path;
    struct floe_pages pages;
};

static void on_page(void *data, const struct floe_api_reply *reply);

static void put_text(json_t *object, const char *key, const char *text)
{
    if (text)
        json_object_set_new(object, key, floe_json_text(text));
}

static void request_page(struct survey *survey)
{
    const struct glue *glue = survey->poll->glue;
    g_autoptr(json_t) input = json_pack("{si}", "MaxResults", PAGE_SIZE);
    put_text(input, "CatalogId", glue->id);
    put_text(input, "DatabaseName", survey->database);
    put_text(input, "NextToken", survey->pages.token);
    g_autofree char *body = floe_json_format(input);
    const char *headers[] = {"content-type: application/x-amz-json-1.1",
                             survey->database ? "x-amz-target: AWSGlue.GetTables"
                                              : "x-amz-target: AWSGlue.GetDatabases",
                             NULL};
    struct floe_api_request request = {.path = "/", .headers = headers, .body = body};
    floe_api_submit(glue->api, &request, on_page, survey);
}

static void start_survey(struct poll *poll, const char *database, const char *path)
{
    struct survey *survey = g_new(struct survey, 1);
    *survey = (struct survey){.poll = poll, .database = g_strdup(database), .path = g_strdup(path)};
    request_page(survey);
}

static void survey_free(struct survey *survey)
{
    g_free(survey->database);
    g_free(survey->path);
    floe_pages_clear(&survey->pages);
    g_free(survey);
}

static bool take_database(struct poll *poll, const char *name, const char *path, GError **error)
{
    if (!floe_walk_enters(&poll->glue->filter, path) ||
        !g_hash_table_add(poll->seen, g_strdup(path)))
        return true;
    if (++poll->databases > MAX_DATABASES)
        return floe_fail(error, E2BIG, "the catalog has over %d databases; choose with --include",
                         MAX_DATABASES);
    start_survey(poll, name, path);
    return true;
}

static bool take_table(struct poll *poll, const json_t *table, const char *path, GError **error)
{
    const json_t *parameters = json_object_get(table, "Parameters");
    const char *type = floe_json_string(parameters, "table_type");
    if (!type || g_ascii_strcasecmp(type, "iceberg") != 0 ||
        !floe_filter_wants(&poll->glue->filter, path) ||
        !g_hash_table_add(poll->seen, g_strdup(path)))
        return true;
    if (poll->listing->entries->len >= MAX_TABLES)
        return floe_fail(error, E2BIG, "the catalog has over %d tables; choose with --include",
                         MAX_TABLES);
    struct floe_catalog_entry *entry = floe_listing_add(poll->listing, path);
    const char *location = floe_json_string(parameters, "metadata_location");
    if (location && *location)
        entry->metadata_uri = floe_uri_canonical(location);
    else
        floe_fail(&entry->error, ENODATA, "Glue has no metadata_location for it");
    return true;
}

static bool fail_malformed(GError **error)
{
    return floe_fail(error, EBADMSG,
                     "the catalog's reply is not a Glue listing; check glue.endpoint");
}

static bool take_item(const struct survey *survey, const json_t *item, GError **error)
{
    const char *name = floe_json_string(item, "Name");
    if (!name)
        return fail_malformed(error);
    g_autofree char *path = floe_catalog_path(survey->path, name);
    return survey->database ? take_table(survey->poll, item, path, error)
                            : take_database(survey->poll, name, path, error);
}

static bool take_page(struct survey *survey, const json_t *page, GError **error)
{
    const json_t *items = json_object_get(page, survey->database ? "TableList" : "DatabaseList");
    if (!json_is_array(items))
        return fail_malformed(error);
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (!take_item(survey, json_array_get(items, i), error))
            return false;
    }
    return floe_pages_turn(&survey->pages, floe_json_string(page, "NextToken"), error);
}

static void on_page(void *data, const struct floe_api_reply *reply)
{
    struct survey *survey = data;
    g_autoptr(GError) error = NULL;
    if (!reply->error && take_page(survey, reply->json, &error) && survey->pages.token) {
        request_page(survey);
        return;
    }
    const GError *cause = reply->error ? reply->error : error;
    if (cause && survey->database)
        floe_walk_note_gap(survey->poll->listing, survey->path, cause);
    else if (cause)
        floe_fail_with(&survey->poll->error, cause);
    survey_free(survey);
}

static floe_listing *list(struct floe_catalog *catalog, GError **error)
{
    g_autoptr(floe_listing) listing = floe_listing_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct poll poll = {.glue = (struct glue *)catalog, .listing = listing, .seen = seen};
    start_survey(&poll, NULL, "");
    floe_api_run(poll.glue->api);
    if (!poll.error)
        return g_steal_pointer(&listing);
    g_propagate_error(error, poll.error);
    return NULL;
}

static void catalog_free(struct floe_catalog *catalog)
{
    floe_api_free(((struct glue *)catalog)->api);
    g_free(catalog);
}

static const char *given_endpoint(GHashTable *settings, const floe_aws_config *aws)
{
    const char *given = floe_setting(settings, "glue.endpoint", NULL);
    return given ? given : floe_aws_endpoint(aws, "glue");
}

static char *endpoint_of(GHashTable *settings)
{
    g_autoptr(floe_aws_config) aws = floe_aws_config_load(NULL);
    const char *given = given_endpoint(settings, aws);
    const char *region = floe_signer_region(settings, "glue.region", aws);
    if (given)
        return g_strdup(given);
    /* Without a good region the client makes no call, and says why. */
    return region && floe_aws_is_name(region) ? floe_aws_own_endpoint("glue", region)
                                              : g_strdup("https://glue.invalid");
}

char *floe_glue_region(GHashTable *settings)
{
    g_autoptr(floe_aws_config) aws = floe_aws_config_load(NULL);
    return g_strdup(floe_signer_region(settings, "glue.region", aws));
}

char *floe_glue_place(GHashTable *settings)
{
    g_autoptr(floe_aws_config) aws = floe_aws_config_load(NULL);
    const char *endpoint = given_endpoint(settings, aws);
    GString *place = g_string_new(NULL);
    if (endpoint)
        g_string_append_printf(place, "\n%s", endpoint);
    if (!floe_setting(settings, "glue.access-key-id", NULL) &&
        !floe_setting(settings, "client.access-key-id", "AWS_ACCESS_KEY_ID"))
        g_string_append_printf(place, "\nprofile=%s", aws->profile);
    return g_string_free(place, FALSE);
}

struct floe_catalog *floe_glue_catalog_new(const struct floe_catalog_config *config)
{
    g_autofree char *endpoint = endpoint_of(config->settings);
    const char *id = config->source + strlen("glue://");
    struct glue *glue = g_new(struct glue, 1);
    *glue = (struct glue){
        .catalog = {.list = list, .free = catalog_free},
        .api = floe_api_new(FLOE_DIALECT_GLUE, endpoint, config->settings, config->stores),
        .id = *id ? id : floe_setting(config->settings, "glue.id", NULL),
        .filter = config->filter,
    };
    return &glue->catalog;
}

bool floe_glue_knows_setting(const char *key)
{
    static const char *const keys[] = {
        "glue.endpoint",          "glue.region",        "glue.id", "glue.access-key-id",
        "glue.secret-access-key", "glue.session-token", NULL};
    return g_strv_contains(keys, key);
}
