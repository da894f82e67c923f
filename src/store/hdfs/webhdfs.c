#include "src/store/hdfs/webhdfs.h"

#include "src/base/setting.h"
#include "src/base/uri.h"
#include "src/http/buffered_request.h"
#include "src/store/hdfs/read.h"
#include "src/store/hdfs/reply.h"
#include "src/store/hdfs/sink.h"

void floe_webhdfs_setting_names(GPtrArray *names)
{
    static const char *const keys[] = {FLOE_HDFS_ADDRESS, FLOE_HDFS_USER, FLOE_HDFS_TOKEN,
                                       FLOE_CA_SETTING};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        g_ptr_array_add(names, (char *)keys[i]);
}

char *floe_webhdfs_endpoint(GHashTable *settings, const char *uri)
{
    return g_str_has_prefix(uri, "hdfs:///")
               ? g_strdup(floe_setting(settings, FLOE_HDFS_ADDRESS, NULL))
               : NULL;
}

bool floe_is_hdfs(const char *uri)
{
    return g_str_has_prefix(uri, "hdfs://") || g_str_has_prefix(uri, "webhdfs://") ||
           g_str_has_prefix(uri, "swebhdfs://");
}

static bool check_namenodes(const struct floe_webhdfs *hdfs, GError **error)
{
    for (char **namenode = hdfs->namenodes; *namenode; namenode++) {
        /* The value stays out of the message: it may hold a password. */
        if (!floe_is_plain_url(*namenode))
            return floe_fail(error, EINVAL,
                             FLOE_HDFS_ADDRESS " must look like http://NAMENODE:9870[,...]");
    }
    return hdfs->namenodes[0] ||
           floe_fail(error, EINVAL,
                     "floefs reaches HDFS over HTTP; give the namenode's address with "
                     "--set " FLOE_HDFS_ADDRESS "=http://NAMENODE:9870");
}

/* A URI may come from a catalog or from metadata, which must not choose who gets the token. */
static bool check_own_namenode(const floe_webhdfs_path *path, GError **error)
{
    if (!floe_is_plain_url(path->namenode) || strstr(path->namenode, "//:"))
        return floe_fail(error, EINVAL,
                         "it must look like webhdfs://NAMENODE:PORT/PATH; a user's name goes in "
                         "--set " FLOE_HDFS_USER "=NAME");
    return !floe_setting(path->hdfs->settings, FLOE_HDFS_TOKEN, NULL) ||
           floe_fail(error, EPERM,
                     FLOE_HDFS_TOKEN " is sent only to the namenodes in " FLOE_HDFS_ADDRESS
                                     "; if %s is to have it, add it there",
                     path->namenode);
}

static bool check(struct floe_backend *store, const char *uri, GError **error)
{
    g_autoptr(floe_webhdfs_path) path = floe_webhdfs_path_new((struct floe_webhdfs *)store, uri);
    if (floe_uri_climbs(path->name) || strchr(path->name, ':'))
        return floe_fail(error, EINVAL, "HDFS allows neither \"..\" nor a colon in a path");
    return path->namenode ? check_own_namenode(path, error) : check_namenodes(path->hdfs, error);
}

static const char *route(struct floe_remote *remote, bool is_late)
{
    return floe_webhdfs_route((floe_webhdfs_path *)remote);
}

static bool refused(struct floe_remote *remote, const struct floe_http_response *response,
                    GError **error)
{
    return floe_webhdfs_refused((floe_webhdfs_path *)remote, response, error);
}

static void remote_free(struct floe_remote *remote)
{
    floe_webhdfs_path_free((floe_webhdfs_path *)remote);
}

static void ask_page(struct floe_remote *remote, const char *token,
                     struct floe_http_request *request)
{
    g_autofree char *query = floe_hdfs_page_query(token);
    floe_webhdfs_address((floe_webhdfs_path *)remote, query, request);
}

static void report_entry(void *data, const char *name, const struct floe_hdfs_status *status)
{
    struct floe_list *list = data;
    g_autofree char *tag = status->is_folder ? NULL : floe_hdfs_tag(status);
    list->entry(list, name, tag, status->modified_ms);
}

static bool take_page(struct floe_remote *remote, struct floe_span body, struct floe_list *list,
                      char **next_token, GError **error)
{
    return floe_hdfs_page_parse(body, report_entry, list, next_token, error);
}

static void start_list(struct floe_backend *store, struct floe_list *list,
                       enum floe_priority priority)
{
    static const struct floe_remote_ops ops = {.route = route,
                                               .refused = refused,
                                               .free = remote_free,
                                               .ask_page = ask_page,
                                               .take_page = take_page};
    floe_webhdfs_path *path = floe_webhdfs_path_new((struct floe_webhdfs *)store, list->folder);
    path->remote.ops = &ops;
    floe_remote_list(&path->remote, list, priority);
}

static void store_free(struct floe_backend *store)
{
    struct floe_webhdfs *hdfs = (struct floe_webhdfs *)store;
    g_strfreev(hdfs->namenodes);
    g_free(hdfs->names);
    g_free(hdfs->ca_file);
    floe_walked_free(hdfs->walked);
    g_free(hdfs);
}

/* Hadoop's own settings give an address as HOST:PORT. */
static GStrv parse_namenodes(const char *list)
{
    GStrv all = g_strsplit(list ? list : "", ",", -1);
    for (char **namenode = all; *namenode; namenode++) {
        g_autofree char *given = g_strstrip(*namenode);
        g_autofree char *url = g_strconcat(strstr(given, "://") ? "" : "http://", given, NULL);
        *namenode = floe_uri_folder(url);
    }
    return all;
}

char *floe_webhdfs_namenodes(GHashTable *settings, const char *uri)
{
    g_auto(GStrv) listed = parse_namenodes(floe_setting(settings, FLOE_HDFS_ADDRESS, NULL));
    char *own = floe_webhdfs_own_namenode(listed, uri);
    return own ? own : g_strjoinv(",", listed);
}

struct floe_backend *floe_webhdfs_store_new(floe_http *http, GHashTable *settings)
{
    struct floe_webhdfs *hdfs = g_new0(struct floe_webhdfs, 1);
    hdfs->backend = (struct floe_backend){.check = check,
                                          .read = floe_webhdfs_read,
                                          .list = start_list,
                                          .free = store_free,
                                          .sink = &hdfs->sink};
    hdfs->sink = floe_webhdfs_sink;
    hdfs->http = http;
    hdfs->namenodes = parse_namenodes(floe_setting(settings, FLOE_HDFS_ADDRESS, NULL));
    hdfs->names = g_strjoinv(" or ", hdfs->namenodes);
    hdfs->settings = settings;
    hdfs->ca_file = floe_setting_path(settings, FLOE_CA_SETTING);
    hdfs->walked = floe_walked_new();
    return &hdfs->backend;
}
