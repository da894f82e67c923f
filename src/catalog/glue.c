/* GetTables gives each table's metadata file, so a poll costs one request for
 * each page of databases and of tables, and none for each table. */
#include "src/catalog/glue.h"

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
    struct floe_walk walk;
    const char *id;
    unsigned databases;
};

/* Lists a database's tables, or the databases. */
struct survey {
    struct floe_pager pager;
    char *database;
};

static void start_survey(struct floe_walk *walk, const char *database, const char *path);

static void put_text(json_t *object, const char *key, const char *text)
{
    if (text)
        json_object_set_new(object, key, floe_json_text(text));
}

static void request_page(struct floe_pager *pager)
{
    const struct survey *survey = (struct survey *)pager;
    g_autoptr(json_t) input = json_pack("{si}", "MaxResults", PAGE_SIZE);
    put_text(input, "CatalogId", ((struct poll *)pager->walk)->id);
    put_text(input, "DatabaseName", survey->database);
    put_text(input, "NextToken", pager->pages.token);
    g_autofree char *body = floe_json_format(input);
    const char *headers[] = {"content-type: application/x-amz-json-1.1",
                             survey->database ? "x-amz-target: AWSGlue.GetTables"
                                              : "x-amz-target: AWSGlue.GetDatabases",
                             NULL};
    struct floe_api_request request = {.path = "/", .headers = headers, .body = body};
    floe_pager_submit(pager, &request);
}

static bool take_database(struct floe_walk *walk, const char *name, const char *path,
                          GError **error)
{
    if (!floe_walk_enters(walk->filter, path) || !g_hash_table_add(walk->seen, g_strdup(path)))
        return true;
    if (++((struct poll *)walk)->databases > MAX_DATABASES)
        return floe_fail(error, E2BIG, "the catalog has over %d databases; choose with --include",
                         MAX_DATABASES);
    start_survey(walk, name, path);
    return true;
}

static bool take_table(struct floe_walk *walk, const json_t *table, const char *path,
                       GError **error)
{
    const json_t *parameters = json_object_get(table, "Parameters");
    const char *type = floe_json_string(parameters, "table_type");
    if (!type || g_ascii_strcasecmp(type, "iceberg") != 0 ||
        !g_hash_table_add(walk->seen, g_strdup(path)))
        return true;
    if (!floe_filter_wants(walk->filter, path)) {
        floe_listing_pass_over(walk->listing, path);
        return true;
    }
    if (walk->listing->entries->len >= MAX_TABLES)
        return floe_fail(error, E2BIG, "the catalog has over %d tables; choose with --include",
                         MAX_TABLES);
    struct floe_catalog_entry *entry = floe_listing_add(walk->listing, path);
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
    g_autofree char *path = floe_catalog_path(survey->pager.path, name);
    return survey->database ? take_table(survey->pager.walk, item, path, error)
                            : take_database(survey->pager.walk, name, path, error);
}

static bool take_page(struct floe_pager *pager, const json_t *page, GError **error)
{
    const struct survey *survey = (struct survey *)pager;
    const json_t *items = json_object_get(page, survey->database ? "TableList" : "DatabaseList");
    if (!json_is_array(items))
        return fail_malformed(error);
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (!take_item(survey, json_array_get(items, i), error))
            return false;
    }
    return floe_paging_turn(&pager->pages, floe_json_string(page, "NextToken"), error);
}

static void survey_free(struct floe_pager *pager)
{
    g_free(((struct survey *)pager)->database);
    g_free(pager);
}

static void start_survey(struct floe_walk *walk, const char *database, const char *path)
{
    static const struct floe_pager_ops ops = {request_page, take_page, NULL, survey_free};
    struct survey *survey = g_new(struct survey, 1);
    survey->database = g_strdup(database);
    floe_pager_start(&survey->pager, &ops, walk, path);
}

static floe_listing *list(struct floe_catalog *catalog, GError **error)
{
    const struct glue *glue = (struct glue *)catalog;
    g_autoptr(floe_listing) listing = floe_listing_new();
    struct poll poll = {.walk = {.api = glue->api, .filter = &glue->filter, .listing = listing},
                        .id = glue->id};
    start_survey(&poll.walk, NULL, "");
    return floe_walk_run(&poll.walk, error) ? g_steal_pointer(&listing) : NULL;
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

const char *const floe_glue_settings[] = {
    "glue.endpoint",          "glue.region",        "glue.id", "glue.access-key-id",
    "glue.secret-access-key", "glue.session-token", NULL};
