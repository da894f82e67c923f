#include "src/store/s3.h"

#include "src/store/s3_reply.h"
#include "src/store/uri.h"

#include <inttypes.h>

#define MAX_PAGES 100000

struct s3 {
    struct floe_backend backend;
    floe_http *http;
    floe_grants *grants;
};

/* A bucket and a key, split from a URI, and the way to them. */
struct target {
    struct s3 *s3;
    char *bucket;
    const char *key;
    const char *uri;
    floe_grant *grant;    /* chosen as the call starts */
    floe_grant *rejected; /* an earlier one, whose keys S3 refused */
};

static struct target target_of(struct floe_backend *store, const char *uri)
{
    const char *bucket = uri + strlen("s3://");
    size_t length = strcspn(bucket, "/");
    return (struct target){.s3 = (struct s3 *)store,
                           .bucket = g_strndup(bucket, length),
                           .key = bucket + length + (bucket[length] == '/'),
                           .uri = uri};
}

static void target_clear(struct target *target)
{
    g_free(target->bucket);
    g_clear_pointer(&target->grant, floe_grant_unref);
    g_clear_pointer(&target->rejected, floe_grant_unref);
}

/* Every call's data starts with its target. */
static const char *route(void *data, bool is_late)
{
    struct target *target = data;
    g_clear_pointer(&target->grant, floe_grant_unref);
    target->grant = floe_grants_find(target->s3->grants, target->uri, target->rejected, is_late);
    if (!target->grant)
        return NULL;
    return target->grant->error ? "S3" : target->grant->config.endpoint;
}

/* Vended keys get one renewal for each request. */
static bool awaits_new_keys(struct target *target, const GError *error)
{
    if (!error || error->code != EACCES || !target->grant || target->rejected ||
        !floe_grants_reject(target->s3->grants, target->uri, target->grant))
        return false;
    target->rejected = g_steal_pointer(&target->grant);
    return true;
}

/* A bucket's name comes from metadata and may become part of a host name. */
static bool check(struct floe_backend *store, const char *uri, GError **error)
{
    struct target target = target_of(store, uri);
    g_autofree char *bucket = target.bucket;
    const GError *bad_settings = floe_grants_error(target.s3->grants);
    if (bad_settings)
        return floe_fail_with(error, bad_settings);
    if (!g_ascii_isalnum(*bucket) ||
        bucket[strspn(bucket, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-")] != '\0')
        return floe_fail(error, EINVAL, "\"%s\" is not a bucket name", bucket);
    return true;
}

/* Adds the URL and the signature to a GET whose own headers are in place. */
static void address(const struct target *target, const char *key, const char *query,
                    struct floe_http_request *request)
{
    if (target->grant->error) {
        request->error = g_error_copy(target->grant->error);
        return;
    }
    const struct floe_s3_config *config = &target->grant->config;
    /* AWS's wildcard certificate does not cover a bucket with a dot. */
    bool path_style = config->path_style || (config->is_aws && strpbrk(target->bucket, "._"));
    g_autofree char *host =
        path_style ? g_strdup(config->host) : g_strjoin(".", target->bucket, config->host, NULL);
    g_autofree char *name = path_style ? floe_uri_join(target->bucket, key) : g_strdup(key);
    g_autofree char *encoded = floe_uri_encode(name, "/");
    g_autofree char *path = g_strconcat(config->base_path, "/", encoded, NULL);

    request->url = g_strconcat(config->scheme, "://", host, path, *query ? "?" : "", query, NULL);
    request->ca_file = config->ca_file;
    request->ca_cure = "set AWS_CA_BUNDLE to a file with its authority's certificate";
    request->url_cure = "check the network and AWS_ENDPOINT_URL";
    g_ptr_array_add(request->headers, g_strconcat("host: ", host, NULL));
    struct floe_signed_request what = {"GET", path, query, "", "s3", config->region, time(NULL)};
    if (config->credentials.key_id)
        floe_sigv4_sign(&what, &config->credentials, request->headers);
}

static bool refuse(const struct target *target, const struct floe_http_response *response,
                   GError **error)
{
    const struct floe_s3_config *config = &target->grant->config;
    struct floe_s3_refusal refusal = {
        .status = response->status,
        .body = response->body,
        .bucket_region = floe_http_header(response, "x-amz-bucket-region"),
        .endpoint = config->endpoint,
        .bucket = target->bucket,
        .region = config->region,
        .anonymous = !config->credentials.key_id,
        .has_vended_keys = target->grant->has_vended_keys,
    };
    return floe_s3_explain(&refusal, error);
}

/* A ranged GET. A retry asks only for the bytes that are still owed. */
struct get {
    struct target target;
    struct floe_read *read;
    struct floe_range owed;
    enum floe_priority priority;
};

static void prepare_get(void *data, struct floe_http_request *request)
{
    const struct get *get = data;
    g_ptr_array_add(request->headers,
                    g_strdup_printf("range: bytes=%" PRIu64 "-%" PRIu64, get->owed.offset,
                                    floe_range_end(get->owed) - 1));
    address(&get->target, get->target.key, "", request);
}

static bool parse_extent(const struct floe_http_response *response, struct floe_range *sent,
                         uint64_t *size)
{
    if (response->status == 206)
        return floe_content_range_parse(floe_http_header(response, "Content-Range"), sent, size);
    const char *length = floe_http_header(response, "Content-Length");
    if (response->status != 200 || !length ||
        !g_ascii_string_to_unsigned(length, 10, 0, INT64_MAX, size, NULL))
        return false;
    *sent = (struct floe_range){0, *size};
    return true;
}

static bool fail_misfit(const struct get *get, GError **error)
{
    return floe_fail(error, EAGAIN, "%s does not send the range that was asked for",
                     get->target.grant->config.endpoint);
}

static bool begin_get(void *data, const struct floe_http_response *response, GError **error)
{
    struct get *get = data;
    struct floe_range sent;
    uint64_t size;
    if (!parse_extent(response, &sent, &size) || sent.offset != get->owed.offset ||
        sent.size != floe_range_clamp(get->owed, size).size)
        return fail_misfit(get, error);
    const char *tag = floe_http_header(response, "ETag");
    get->owed = sent;
    return get->read->begin(get->read, size, tag ? tag : "", error);
}

static bool write_get(void *data, struct floe_span bytes, GError **error)
{
    struct get *get = data;
    if (bytes.size > get->owed.size)
        return fail_misfit(get, error);
    get->owed = (struct floe_range){get->owed.offset + bytes.size, get->owed.size - bytes.size};
    return get->read->write(get->read, bytes, error);
}

static bool finish_get(void *data, const struct floe_http_response *response, GError **error)
{
    const struct get *get = data;
    if (response->status / 100 == 2)
        return get->owed.size == 0 || fail_misfit(get, error);
    if (response->status != 416)
        return refuse(&get->target, response, error);
    /* Only an empty object has no byte 0. */
    if (get->owed.offset == 0)
        return get->read->begin(get->read, 0, "", error);
    return floe_fail(error, ERANGE, "it ends before byte %" PRIu64, get->owed.offset);
}

static void request_get(struct get *get);

static void end_get(void *data, const GError *error)
{
    struct get *get = data;
    if (awaits_new_keys(&get->target, error)) {
        request_get(get);
        return;
    }
    get->read->done(get->read, error);
    target_clear(&get->target);
    g_free(get);
}

static void request_get(struct get *get)
{
    static const struct floe_http_ops ops = {prepare_get, begin_get, write_get,
                                             finish_get,  end_get,   route};
    floe_http_submit(get->target.s3->http,
                     &(struct floe_http_call){NULL, get->read, get->priority, &ops, get});
}

static void start_read(struct floe_backend *store, struct floe_read *read,
                       enum floe_priority priority)
{
    struct get *get = g_new(struct get, 1);
    *get = (struct get){target_of(store, read->uri), read, read->range, priority};
    request_get(get);
}

static void raise_read(struct floe_backend *store, struct floe_read *read,
                       enum floe_priority priority)
{
    floe_http_raise(((struct s3 *)store)->http, read, priority);
}

struct listing {
    struct target target;
    struct floe_list *list;
    enum floe_priority priority;
    char *prefix;
    const char *token;  /* for the next page; NULL for the first, and after the last */
    GHashTable *tokens; /* the set of all that were given */
};

static void prepare_page(void *data, struct floe_http_request *request)
{
    const struct listing *listing = data;
    g_autoptr(GString) query = g_string_new(NULL);
    if (listing->token) {
        g_autofree char *token = floe_uri_encode(listing->token, NULL);
        g_string_append_printf(query, "continuation-token=%s&", token);
    }
    g_autofree char *prefix = floe_uri_encode(listing->prefix, NULL);
    g_string_append_printf(query, "delimiter=%%2F&encoding-type=url&list-type=2&prefix=%s", prefix);
    address(&listing->target, "", query->str, request);
}

/* A folder marker is the prefix itself, and so has an empty name. */
static void report_key(const struct listing *listing, const char *key, const char *tag,
                       int64_t modified_ms)
{
    if (!g_str_has_prefix(key, listing->prefix))
        return;
    const char *rest = key + strlen(listing->prefix);
    g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
    if (*name)
        listing->list->entry(listing->list, name, strchr(rest, '/') ? NULL : tag, modified_ms);
}

static bool take_page(struct listing *listing, struct floe_s3_page *page, GError **error)
{
    for (guint i = 0; i < page->keys->len; i++)
        report_key(listing, page->keys->pdata[i], page->tags->pdata[i],
                   g_array_index(page->times_ms, int64_t, i));
    listing->token = page->next_token;
    if (listing->token && (g_hash_table_size(listing->tokens) >= MAX_PAGES ||
                           !g_hash_table_add(listing->tokens, g_steal_pointer(&page->next_token))))
        return floe_fail(error, ELOOP, "the listing's pages never end");
    return true;
}

static bool finish_page(void *data, const struct floe_http_response *response, GError **error)
{
    struct listing *listing = data;
    if (response->status != 200)
        return refuse(&listing->target, response, error);
    struct floe_s3_page page;
    bool taken =
        floe_s3_page_parse(&page, response->body, error) && take_page(listing, &page, error);
    floe_s3_page_clear(&page);
    return taken;
}

static void request_page(struct listing *listing);

static void end_page(void *data, const GError *error)
{
    struct listing *listing = data;
    if ((!error && listing->token) || awaits_new_keys(&listing->target, error)) {
        request_page(listing);
        return;
    }
    listing->list->done(listing->list, error);
    g_hash_table_unref(listing->tokens);
    g_free(listing->prefix);
    target_clear(&listing->target);
    g_free(listing);
}

static void request_page(struct listing *listing)
{
    static const struct floe_http_ops ops = {
        .prepare = prepare_page, .finish = finish_page, .done = end_page, .route = route};
    const struct s3 *s3 = listing->target.s3;
    floe_http_submit(s3->http,
                     &(struct floe_http_call){NULL, NULL, listing->priority, &ops, listing});
}

static void start_list(struct floe_backend *store, struct floe_list *list,
                       enum floe_priority priority)
{
    struct listing *listing = g_new(struct listing, 1);
    struct target target = target_of(store, list->folder);
    *listing = (struct listing){
        .target = target,
        .list = list,
        .priority = priority,
        .prefix = g_strconcat(target.key, *target.key ? "/" : "", NULL),
        .tokens = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    request_page(listing);
}

static void store_free(struct floe_backend *store)
{
    g_free(store);
}

struct floe_backend *floe_s3_store_new(floe_http *http, floe_grants *grants)
{
    struct s3 *s3 = g_new0(struct s3, 1);
    s3->backend = (struct floe_backend){check, start_read, start_list, raise_read, store_free};
    s3->http = http;
    s3->grants = grants;
    return &s3->backend;
}
