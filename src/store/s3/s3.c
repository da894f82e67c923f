#include "src/store/s3/s3.h"

#include "src/store/remote.h"
#include "src/store/s3/reply.h"

struct s3 {
    struct floe_backend backend;
    floe_http *http;
    struct floe_s3_access access;
    atomic_int md5_etags;
};

/* A bucket's name comes from metadata and may become part of a host name. */
static bool check(struct floe_backend *store, const char *uri, GError **error)
{
    struct s3 *s3 = (struct s3 *)store;
    g_autofree char *bucket = floe_s3_location_of(&s3->access, uri).bucket;
    const GError *bad_settings = floe_vended_credentials_error(s3->access.vended);
    if (bad_settings)
        return floe_fail_with(error, bad_settings);
    if (!g_ascii_isalnum(*bucket) ||
        bucket[strspn(bucket, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-")] != '\0')
        return floe_fail(error, EINVAL, "\"%s\" is not a bucket name", bucket);
    return true;
}

struct s3_remote {
    struct floe_remote remote;
    struct floe_s3_location location;
};

static struct floe_s3_location *target_of(struct floe_remote *remote)
{
    return &((struct s3_remote *)remote)->location;
}

static const char *route(struct floe_remote *remote, bool is_late)
{
    return floe_s3_location_route(target_of(remote), is_late);
}

static bool refused(struct floe_remote *remote, const struct floe_http_response *response,
                    GError **error)
{
    return floe_s3_location_refused(target_of(remote), response, error);
}

static bool goes_again(struct floe_remote *remote)
{
    return floe_s3_location_goes_again(target_of(remote));
}

static void remote_free(struct floe_remote *remote)
{
    floe_s3_location_clear(target_of(remote));
    g_free(remote);
}

static bool has_tls(struct floe_remote *remote)
{
    const struct floe_s3_location *location = target_of(remote);
    return !location->error && g_str_equal(location->vended_entry->config.scheme, "https");
}

static void ask_object(struct floe_remote *remote, const char *method,
                       struct floe_http_request *request)
{
    const struct floe_s3_location *location = target_of(remote);
    request->method = method;
    if (!location->error && !location->vended_entry->config.wants_md5)
        g_ptr_array_add(request->headers, g_strdup("x-amz-checksum-mode: ENABLED"));
    floe_s3_location_address(location, location->key, "", request);
}

static void ask_range(struct floe_remote *remote, struct floe_range range,
                      struct floe_http_request *request)
{
    g_ptr_array_add(request->headers, floe_range_header(range));
    ask_object(remote, "GET", request);
}

static void ask_page(struct floe_remote *remote, const char *token,
                     struct floe_http_request *request)
{
    g_autofree char *prefix = floe_key_prefix(target_of(remote)->key);
    g_autofree char *query = floe_s3_page_query(prefix, token, true);
    floe_s3_location_address(target_of(remote), "", query, request);
}

static bool take_page(struct floe_remote *remote, struct floe_span body, struct floe_list *list,
                      char **next_token, GError **error)
{
    g_autofree char *prefix = floe_key_prefix(target_of(remote)->key);
    struct floe_s3_page page;
    bool parsed = floe_s3_page_parse(&page, body, error);
    for (guint i = 0; parsed && i < page.keys->len; i++)
        floe_list_report_key(list, prefix, page.keys->pdata[i], page.tags->pdata[i],
                             g_array_index(page.times_ms, int64_t, i));
    *next_token = g_steal_pointer(&page.next_token);
    floe_s3_page_clear(&page);
    return parsed;
}

static struct floe_remote *remote_new(struct floe_backend *store, const char *uri)
{
    static const struct floe_remote_ops ops = {.route = route,
                                               .refused = refused,
                                               .goes_again = goes_again,
                                               .free = remote_free,
                                               .ask_range = ask_range,
                                               .ask_whole = ask_object,
                                               .has_tls = has_tls,
                                               .ask_page = ask_page,
                                               .take_page = take_page};
    struct s3 *s3 = (struct s3 *)store;
    struct s3_remote *remote = g_new(struct s3_remote, 1);
    *remote = (struct s3_remote){{.ops = &ops, .http = s3->http, .md5_etags = &s3->md5_etags},
                                 floe_s3_location_of(&s3->access, uri)};
    return &remote->remote;
}

static void start_read(struct floe_backend *store, struct floe_read *read,
                       enum floe_priority priority)
{
    floe_remote_read(remote_new(store, read->uri), read, priority);
}

static void start_list(struct floe_backend *store, struct floe_list *list,
                       enum floe_priority priority)
{
    floe_remote_list(remote_new(store, list->folder), list, priority);
}

static void store_free(struct floe_backend *store)
{
    struct s3 *s3 = (struct s3 *)store;
    floe_s3_sink_free(store->sink);
    g_hash_table_unref(s3->access.regions);
    pthread_mutex_destroy(&s3->access.lock);
    g_free(s3);
}

struct floe_backend *floe_s3_store_new(floe_http *http, floe_vended_credentials *vended,
                                       floe_credential_provider *provider)
{
    struct s3 *s3 = g_new0(struct s3, 1);
    s3->backend = (struct floe_backend){.check = check,
                                        .read = start_read,
                                        .list = start_list,
                                        .free = store_free,
                                        .sink = floe_s3_sink_new(http, &s3->access)};
    s3->http = http;
    s3->access =
        (struct floe_s3_access){vended, provider, PTHREAD_MUTEX_INITIALIZER,
                                g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    return &s3->backend;
}
