#include "src/catalog/rest/server.h"

#include "src/base/setting.h"
#include "src/base/uri.h"

static const char *property(const struct floe_rest_server *server, const json_t *config,
                            const char *key)
{
    const char *value = floe_json_string(json_object_get(config, "overrides"), key);
    if (!value)
        value = floe_setting(server->settings, key, NULL);
    if (!value)
        value = floe_json_string(json_object_get(config, "defaults"), key);
    return value && *value ? value : NULL;
}

static void forget(struct floe_rest_server *server)
{
    g_free(server->root);
    g_free(server->separator);
    g_free(server->page_size);
    json_decref(server->properties);
}

/* The prefix and the separator come encoded, or so they should. */
static void adopt(struct floe_rest_server *server, const json_t *config)
{
    forget(server);
    const char *prefix = property(server, config, "prefix");
    g_autofree char *encoded = floe_uri_encode(prefix ? prefix : "", "%/:@=,+");
    g_autofree char *root = floe_uri_join("/v1", encoded + strspn(encoded, "/"));
    server->root = floe_uri_folder(root);
    char *separator = g_uri_unescape_string(property(server, config, "namespace-separator"), NULL);
    server->separator = separator ? separator : g_strdup("\x1f");
    server->page_size = g_strdup(property(server, config, "rest-page-size"));
    server->properties = json_object();
    json_object_update(server->properties, json_object_get(config, "defaults"));
    json_object_update(server->properties, json_object_get(config, "overrides"));
}

/* Servers refuse an unknown or a missing warehouse with 400 or 404. */
static bool advise(const GError *cause, const char *warehouse, GError **error)
{
    if (cause->code != ENOENT && cause->code != EPROTO)
        return floe_fail_with(error, cause);
    if (warehouse)
        return floe_fail(error, cause->code, "warehouse %s: %s; check --set warehouse", warehouse,
                         cause->message);
    return floe_fail(error, cause->code,
                     "/v1/config: %s; the address ends before /v1, and some catalogs need --set "
                     "warehouse=NAME",
                     cause->message);
}

bool floe_rest_configure(struct floe_rest_server *server, GError **error)
{
    const char *warehouse = floe_setting(server->settings, "warehouse", NULL);
    struct floe_api_request request = {.path = "/v1/config",
                                       .query = (const char *[]){"warehouse", warehouse, NULL}};
    g_autoptr(GError) cause = NULL;
    g_autoptr(json_t) config = floe_api_call(server->api, &request, &cause);
    if (!config)
        return advise(cause, warehouse, error);
    adopt(server, config);
    return true;
}

void floe_rest_server_clear(struct floe_rest_server *server)
{
    forget(server);
    floe_api_free(server->api);
}

char *floe_rest_segment(const char *name)
{
    /* A server would take these for steps in the path. */
    if (g_str_equal(name, ".") || g_str_equal(name, ".."))
        return g_strdup(name[1] ? "%2E%2E" : "%2E");
    return floe_uri_encode(name, NULL);
}
