/* A datanode's answer tells neither a file's size nor its version, so a read takes four calls:
 * for the file's status, for a datanode, for the bytes, and for the status again, which shows a
 * file that was replaced meanwhile. When a datanode fails they start over for the bytes that are
 * still owed, as the namenode may know another. */
#include "src/store/hdfs/read.h"

#include "src/base/thread.h"
#include "src/store/hdfs/path.h"
#include "src/store/hdfs/reply.h"

#include <inttypes.h>

struct get {
    floe_webhdfs_path *path;
    struct floe_read *read;
    enum floe_priority priority;
    struct floe_range asked; /* the rest of the read's range */
    uint64_t owed;           /* how much of that the file has; 0 until its status is known */
    unsigned tries;          /* datanodes since the last progress */
    int64_t started_ms;      /* of the current call */
    char *tag;               /* as the first status gave it */
    bool has_bytes;
    bool is_confirming; /* all has come, and only the last call is left */
    bool has_streamed;  /* in the current call */
};

static const char *route(void *data, bool is_late)
{
    struct get *get = data;
    get->started_ms = floe_now_ms();
    get->has_streamed = false;
    return floe_webhdfs_route(get->path);
}

static void prepare_status(void *data, struct floe_http_request *request)
{
    floe_webhdfs_address(((struct get *)data)->path, "GETFILESTATUS", request);
}

static bool finish_status(void *data, const struct floe_http_response *response, GError **error)
{
    struct get *get = data;
    if (response->status != 200)
        return floe_webhdfs_refused(get->path, response, error);
    struct floe_hdfs_status status;
    if (!floe_hdfs_status_parse(response->body, &status, error))
        return false;
    if (status.is_folder)
        return floe_fail(error, ENOENT, "it is a folder");
    g_autofree char *tag = floe_hdfs_tag(&status);
    if (get->is_confirming && g_str_equal(tag, get->tag))
        return true;
    if (get->is_confirming)
        return get->read->begin(get->read, status.size, tag, error) &&
               floe_fail(error, ESTALE, "it changed while it was being read");
    if (get->asked.offset > 0 && get->asked.offset >= status.size)
        return floe_fail(error, ERANGE, "it ends before byte %" PRIu64, get->asked.offset);
    get->owed = floe_range_clamp(get->asked, status.size).size;
    if (!get->tag)
        get->tag = g_strdup(tag);
    get->read->is_provisional = get->read->rewind != NULL;
    return get->read->begin(get->read, status.size, tag, error);
}

/* The length that is asked for may run past the end, which shows a file that has since grown. */
static void prepare_open(void *data, struct floe_http_request *request)
{
    struct get *get = data;
    floe_webhdfs_path *path = get->path;
    if (get->has_streamed ||
        (path->location && path->attempts > 0 && get->tries < FLOE_DATANODE_TRIES)) {
        floe_fail(&request->error, EINPROGRESS, "starting over");
        return;
    }
    g_autofree char *query =
        g_strdup_printf("OPEN&offset=%" PRIu64 "&length=%" PRIu64, get->asked.offset,
                        MIN(get->asked.size, get->owed + 1));
    floe_webhdfs_address(path, query, request);
}

static bool fail_misfit(const struct get *get, GError **error)
{
    return floe_fail(error, get->tries < FLOE_DATANODE_TRIES ? EINPROGRESS : EIO,
                     "%s keeps sending another length than the namenode gives; the file may still "
                     "be being written",
                     floe_webhdfs_server(get->path));
}

static bool begin_open(void *data, const struct floe_http_response *response, GError **error)
{
    const struct get *get = data;
    const char *length = floe_http_header(response, "Content-Length");
    return !length || g_ascii_strtoull(length, NULL, 10) == get->owed || fail_misfit(get, error);
}

static bool write_open(void *data, struct floe_span bytes, GError **error)
{
    struct get *get = data;
    if (bytes.size > get->owed)
        return floe_fail(error, EIO, "%s sends more than the file holds",
                         floe_webhdfs_server(get->path));
    get->owed -= bytes.size;
    get->asked = (struct floe_range){get->asked.offset + bytes.size, get->asked.size - bytes.size};
    get->has_streamed = get->has_bytes = true;
    get->tries = 0;
    return get->read->write(get->read, bytes, error);
}

/* A gateway sends the bytes itself, with no redirect. */
static bool finish_open(void *data, const struct floe_http_response *response, GError **error)
{
    struct get *get = data;
    if (response->status / 100 == 2)
        return get->owed == 0 || fail_misfit(get, error);
    get->tries += !get->path->location;
    return floe_webhdfs_follow(get->path, response, error);
}

static void end_call(void *data, const GError *error);

static void request_next(struct get *get)
{
    static const struct floe_http_ops status = {
        .prepare = prepare_status, .finish = finish_status, .done = end_call, .route = route};
    static const struct floe_http_ops open = {prepare_open, begin_open, write_open,
                                              finish_open,  end_call,   route};
    floe_http_submit(get->path->hdfs->http,
                     &(struct floe_http_call){NULL, get->read, get->priority,
                                              get->owed > 0 ? &open : &status, get});
}

static void end_call(void *data, const GError *error)
{
    struct get *get = data;
    bool starts_over = error && get->tries < FLOE_DATANODE_TRIES &&
                       (get->path->location ? floe_webhdfs_may_hop(error, get->started_ms)
                                            : error->code == EINPROGRESS);
    /* With nothing owed, such an error means that the connection broke after the last byte. */
    bool has_all = get->owed == 0 && !get->is_confirming && (!error || starts_over);
    if (get->owed > 0 && starts_over) {
        get->tries += !get->path->location;
        floe_webhdfs_leave_datanode(get->path);
        get->owed = 0;
        request_next(get);
    } else if (get->owed > 0 && !error) {
        request_next(get);
    } else if (has_all && get->has_bytes && get->read->is_provisional) {
        floe_webhdfs_leave_datanode(get->path);
        get->is_confirming = true;
        request_next(get);
    } else {
        get->read->done(get->read, has_all ? NULL : error);
        floe_webhdfs_path_free(get->path);
        g_free(get->tag);
        g_free(get);
    }
}

void floe_webhdfs_read(struct floe_backend *store, struct floe_read *read,
                       enum floe_priority priority)
{
    struct get *get = g_new(struct get, 1);
    *get = (struct get){.path = floe_webhdfs_path_new((struct floe_webhdfs *)store, read->uri),
                        .read = read,
                        .priority = priority,
                        .asked = read->range};
    request_next(get);
}
