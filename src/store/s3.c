#include "src/store/s3.h"

#include "src/store/s3_reply.h"
#include "src/store/s3_target.h"
#include "src/store/uri.h"

#include <inttypes.h>

#define MAX_PAGES 100000

struct s3 {
    struct floe_backend backend;
    floe_http *http;
    struct floe_s3_access access;
};

/* A bucket's name comes from metadata and may become part of a host name. */
static bool check(struct floe_backend *store, const char *uri, GError **error)
{
    struct s3 *s3 = (struct s3 *)store;
    g_autofree char *bucket = floe_s3_target_of(&s3->access, uri).bucket;
    const GError *bad_settings = floe_grants_error(s3->access.grants);
    if (bad_settings)
        return floe_fail_with(error, bad_settings);
    if (!g_ascii_isalnum(*bucket) ||
        bucket[strspn(bucket, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-")] != '\0')
        return floe_fail(error, EINVAL, "\"%s\" is not a bucket name", bucket);
    return true;
}

/* A ranged GET. A retry asks only for the bytes that are still owed.
 *
 * An object keeps the size that it is first given, so a size which is not the expected
 * one is put to the test first: two bytes from its last must come back as one. */
struct get {
    struct floe_s3_target target;
    floe_http *http;
    struct floe_read *read;
    enum floe_priority priority;
    struct floe_range owed;
    uint64_t trusted_size;
    uint64_t doubted_size; /* 0 unless it is being tested */
    unsigned detours;
};

static struct floe_range asked_of(const struct get *get)
{
    return get->doubted_size > 0 ? (struct floe_range){get->doubted_size - 1, 2} : get->owed;
}

static void prepare_get(void *data, struct floe_http_request *request)
{
    const struct get *get = data;
    /* The connection broke after the last byte, and no range can ask for nothing. */
    if (get->owed.size == 0) {
        floe_fail(&request->error, EALREADY, "all has arrived");
        return;
    }
    struct floe_range asked = asked_of(get);
    g_ptr_array_add(request->headers, g_strdup_printf("range: bytes=%" PRIu64 "-%" PRIu64,
                                                      asked.offset, floe_range_end(asked) - 1));
    floe_s3_target_address(&get->target, get->target.key, "", request);
}

static bool parse_extent(const struct floe_http_response *response, struct floe_range *sent,
                         uint64_t *size)
{
    const char *header = floe_http_header(response, "Content-Length");
    uint64_t length;
    bool has_length = header && g_ascii_string_to_unsigned(header, 10, 0, INT64_MAX, &length, NULL);
    header = floe_http_header(response, "Content-Range");
    if (header)
        return floe_content_range_parse(header, sent, size) &&
               (!has_length || length == sent->size);
    if (response->status != 200 || !has_length)
        return false;
    *sent = (struct floe_range){0, length};
    *size = length;
    return true;
}

static bool fail_misfit(struct get *get, GError **error)
{
    get->doubted_size = 0;
    return floe_fail(error, EAGAIN, "%s does not send the range that was asked for",
                     get->target.endpoint);
}

/* With no size to expect, a reply that stops short of what was asked is proof enough. */
static bool is_doubtful(const struct get *get, struct floe_range sent, uint64_t size)
{
    return size != get->trusted_size && size > 0 &&
           (get->trusted_size > 0 || sent.size == get->owed.size);
}

/* Ends this attempt for one with another range. The first two, to a test and back, are
 * no failures; any more count against the timeout. */
static bool detour(struct get *get, uint64_t doubted_size, GError **error)
{
    get->doubted_size = doubted_size;
    get->target.goes_again = get->detours++ < 2;
    return floe_fail(error, get->target.goes_again ? EINPROGRESS : EAGAIN,
                     "%s keeps giving other sizes for the object", get->target.endpoint);
}

static bool begin_get(void *data, const struct floe_http_response *response, GError **error)
{
    struct get *get = data;
    struct floe_range asked = asked_of(get), sent;
    uint64_t size;
    if (!parse_extent(response, &sent, &size) || sent.offset != asked.offset ||
        sent.size != floe_range_clamp(asked, size).size)
        return fail_misfit(get, error);
    /* A 200 of one byte would fit the test of its own size. */
    if (get->doubted_size > 0 && !floe_http_header(response, "Content-Range"))
        return fail_misfit(get, error);
    if (get->doubted_size > 0) {
        get->trusted_size = size == get->doubted_size ? size : get->trusted_size;
        return detour(get, 0, error);
    }
    if (is_doubtful(get, sent, size))
        return detour(get, size, error);
    const char *tag = floe_http_header(response, "ETag");
    get->owed = sent;
    get->trusted_size = size;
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
    struct get *get = data;
    if (response->status / 100 == 2)
        return get->owed.size == 0 || fail_misfit(get, error);
    if (response->status != 416)
        return floe_s3_target_refused(&get->target, response, error);
    if (get->doubted_size > 0)
        return fail_misfit(get, error);
    /* Only an empty object has no byte 0. */
    if (get->owed.offset == 0)
        return get->read->begin(get->read, 0, "", error);
    return floe_fail(error, ERANGE, "it ends before byte %" PRIu64, get->owed.offset);
}

static void request_get(struct get *get);

static void end_get(void *data, const GError *error)
{
    struct get *get = data;
    if (floe_s3_target_goes_again(&get->target)) {
        request_get(get);
        return;
    }
    get->read->done(get->read, error && error->code == EALREADY ? NULL : error);
    floe_s3_target_clear(&get->target);
    g_free(get);
}

static void request_get(struct get *get)
{
    static const struct floe_http_ops ops = {prepare_get, begin_get, write_get,
                                             finish_get,  end_get,   floe_s3_target_route};
    floe_http_submit(get->http,
                     &(struct floe_http_call){NULL, get->read, get->priority, &ops, get});
}

static void start_read(struct floe_backend *store, struct floe_read *read,
                       enum floe_priority priority)
{
    struct s3 *s3 = (struct s3 *)store;
    struct get *get = g_new(struct get, 1);
    *get = (struct get){.target = floe_s3_target_of(&s3->access, read->uri),
                        .http = s3->http,
                        .read = read,
                        .priority = priority,
                        .owed = read->range,
                        .trusted_size = read->expected_size};
    request_get(get);
}

static void raise_read(struct floe_backend *store, struct floe_read *read,
                       enum floe_priority priority)
{
    floe_http_raise(((struct s3 *)store)->http, read, priority);
}

struct listing {
    struct floe_s3_target target;
    floe_http *http;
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
    floe_s3_target_address(&listing->target, "", query->str, request);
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
        return floe_s3_target_refused(&listing->target, response, error);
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
    if ((!error && listing->token) || floe_s3_target_goes_again(&listing->target)) {
        request_page(listing);
        return;
    }
    listing->list->done(listing->list, error);
    g_hash_table_unref(listing->tokens);
    g_free(listing->prefix);
    floe_s3_target_clear(&listing->target);
    g_free(listing);
}

static void request_page(struct listing *listing)
{
    static const struct floe_http_ops ops = {.prepare = prepare_page,
                                             .finish = finish_page,
                                             .done = end_page,
                                             .route = floe_s3_target_route};
    floe_http_submit(listing->http,
                     &(struct floe_http_call){NULL, NULL, listing->priority, &ops, listing});
}

static void start_list(struct floe_backend *store, struct floe_list *list,
                       enum floe_priority priority)
{
    struct s3 *s3 = (struct s3 *)store;
    struct listing *listing = g_new(struct listing, 1);
    struct floe_s3_target target = floe_s3_target_of(&s3->access, list->folder);
    *listing = (struct listing){
        .target = target,
        .http = s3->http,
        .list = list,
        .priority = priority,
        .prefix = g_strconcat(target.key, *target.key ? "/" : "", NULL),
        .tokens = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    request_page(listing);
}

static void store_free(struct floe_backend *store)
{
    struct s3 *s3 = (struct s3 *)store;
    g_hash_table_unref(s3->access.regions);
    pthread_mutex_destroy(&s3->access.lock);
    g_free(s3);
}

struct floe_backend *floe_s3_store_new(floe_http *http, floe_grants *grants, floe_lease *lease)
{
    struct s3 *s3 = g_new0(struct s3, 1);
    s3->backend = (struct floe_backend){check, start_read, start_list, raise_read, store_free};
    s3->http = http;
    s3->access =
        (struct floe_s3_access){grants, lease, PTHREAD_MUTEX_INITIALIZER,
                                g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    return &s3->backend;
}
