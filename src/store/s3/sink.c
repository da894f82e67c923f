#include "src/store/s3/sink.h"

#include "src/base/log.h"
#include "src/http/paging.h"
#include "src/store/remote.h"
#include "src/store/s3/copy.h"
#include "src/store/s3/reply.h"
#include "src/store/s3/upload.h"

/* Some servers ignore a condition without a word. Repeating one create-only put shows it. */
static void try_condition(struct floe_s3_sink *sink, struct floe_s3_call *call)
{
    g_autoptr(floe_vended_entry) vended_entry =
        floe_vended_credentials_find(sink->access->vended, call->uri, NULL, true);
    if (!vended_entry || vended_entry->config.is_aws ||
        atomic_exchange(&sink->has_tried_condition, true))
        return;
    g_autoptr(floe_store_reply) reply = floe_s3_call(sink, call, NULL);
    if (reply)
        floe_log_at(FLOE_LOG_WARNING,
                    "%s ignores If-None-Match, so two pushes to one target could overwrite each "
                    "other's versions; run only one at a time",
                    vended_entry->config.endpoint);
}

/* An ETag is the object's MD5, unless it is encrypted. */
static bool has_tag_of(const floe_store_reply *reply, struct floe_span bytes)
{
    const char *tag = floe_store_reply_header(reply, "etag");
    g_autofree char *md5 = g_compute_checksum_for_data(G_CHECKSUM_MD5, bytes.data, bytes.size);
    return tag && strstr(tag, md5);
}

/* A server that does not confirm a CRC-32 has not checked it, and gets the bytes again with an
 * MD5. A create-only put cannot be repeated, so it has an MD5 from the start. */
static bool put(struct floe_sink *base, const char *uri, struct floe_span bytes,
                enum floe_put_mode mode, char **tag, GError **error)
{
    struct floe_s3_sink *sink = (struct floe_s3_sink *)base;
    bool is_crc32 = mode == FLOE_PUT_REPLACE && floe_s3_takes_crc32(sink, uri);
    g_autofree char *checksum = floe_s3_checksum_header(bytes, is_crc32);
    struct floe_s3_call call = {
        "PUT", uri, .headers = {checksum, mode == FLOE_PUT_CREATE ? "if-none-match: *" : NULL},
        .payload = bytes};
    g_autoptr(floe_store_reply) reply = floe_s3_call(sink, &call, error);
    if (reply && mode == FLOE_PUT_CREATE)
        try_condition(sink, &call);
    if (!reply)
        return false;
    if (!is_crc32 || floe_store_reply_header(reply, FLOE_S3_CRC32_HEADER)) {
        *tag = g_strdup(floe_store_reply_header(reply, "etag"));
        return true;
    }
    sink->ignores_crc32 = true;
    if (put(base, uri, bytes, mode, tag, error))
        return true;
    /* Unchecked bytes of the right size would pass for the file. */
    if (!has_tag_of(reply, bytes))
        base->remove(base, uri, NULL);
    return false;
}

static struct floe_upload *begin(struct floe_sink *base, const char *uri, uint64_t size,
                                 GError **error)
{
    struct floe_s3_sink *sink = (struct floe_s3_sink *)base;
    return (struct floe_upload *)floe_s3_upload_begin(sink, uri, size, FLOE_PART_BYTES,
                                                      floe_s3_takes_crc32(sink, uri), error);
}

static bool clear(struct floe_sink *base, const char *uri, uint64_t size, GError **error)
{
    return size <= FLOE_PART_BYTES ||
           floe_s3_uploads_clear((struct floe_s3_sink *)base, uri, NULL, error);
}

static bool remove_object(struct floe_sink *base, const char *uri, GError **error)
{
    struct floe_s3_call call = {.method = "DELETE", .uri = uri};
    g_autoptr(GError) failure = NULL;
    g_autoptr(floe_store_reply) reply = floe_s3_call((struct floe_s3_sink *)base, &call, &failure);
    return reply || failure->code == ENOENT || floe_fail_with(error, failure);
}

struct walk {
    struct floe_s3_sink *sink;
    const char *folder;
    const char *prefix;
    floe_walk_fn *visit;
    void *data;
};

/* A key that ends in a slash marks a folder. */
static void visit_page(const struct walk *walk, const struct floe_s3_page *page)
{
    for (guint i = 0; i < page->keys->len; i++) {
        const char *key = page->keys->pdata[i];
        if (!g_str_has_prefix(key, walk->prefix) || g_str_has_suffix(key, "/"))
            continue;
        struct floe_listed_file file = {.name = key + strlen(walk->prefix),
                                        .size = g_array_index(page->sizes, uint64_t, i),
                                        .modified_ms = g_array_index(page->times_ms, int64_t, i),
                                        .tag = page->tags->pdata[i],
                                        .is_archived = g_array_index(page->archived, bool, i)};
        walk->visit(walk->data, &file);
    }
}

/* `token` is NULL for the first page, and `*next` after the last. */
static bool walk_page(const struct walk *walk, const char *token, char **next, GError **error)
{
    g_autofree char *query = floe_s3_page_query(walk->prefix, token, false);
    struct floe_s3_call call = {"GET", walk->folder, true, .query = query};
    g_autoptr(floe_store_reply) reply = floe_s3_call(walk->sink, &call, error);
    if (!reply)
        return false;
    struct floe_s3_page page;
    bool parsed = floe_s3_page_parse(&page, reply->body, error);
    if (parsed) {
        visit_page(walk, &page);
        *next = g_steal_pointer(&page.next_token);
    }
    floe_s3_page_clear(&page);
    return parsed;
}

static bool walk_all(struct floe_sink *base, const char *folder, floe_walk_fn *visit, void *data,
                     GError **error)
{
    g_autofree char *prefix = floe_key_prefix(floe_s3_key_of(folder));
    struct walk walk = {(struct floe_s3_sink *)base, folder, prefix, visit, data};
    g_auto(floe_paging) paging = {0};
    do {
        g_autofree char *next = NULL;
        if (!walk_page(&walk, paging.token, &next, error) ||
            !floe_paging_turn(&paging, next, error))
            return false;
    } while (paging.token);
    return true;
}

struct floe_sink *floe_s3_sink_new(floe_http *http, struct floe_s3_access *access)
{
    struct floe_s3_sink *sink = g_new(struct floe_s3_sink, 1);
    *sink = (struct floe_s3_sink){
        .sink = {put, begin, floe_s3_upload_put_part, floe_s3_upload_finish, floe_s3_upload_abort,
                 floe_s3_copy, clear, remove_object, walk_all},
        .http = http,
        .access = access,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .uncopyable = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    return &sink->sink;
}

void floe_s3_sink_free(struct floe_sink *base)
{
    struct floe_s3_sink *sink = (struct floe_s3_sink *)base;
    g_hash_table_unref(sink->uncopyable);
    pthread_mutex_destroy(&sink->lock);
    g_free(sink);
}
