#include "src/replica/reader.h"

#include "src/replica/follower.h"
#include "src/replica/health.h"
#include "src/replica/readahead.h"

/* The kernel repeats a failed read at once. After one that failed slowly, a miss
 * is refused for a moment, or the reader would wait out the timeout twice. */
#define SLOW_FAILURE_MS 500
#define REFUSE_MS 250

/* The page cache holds smaller files at less cost than handing them to the kernel. */
#define MIN_PASSTHROUGH_BYTES ((uint64_t)256 << 10)

struct floe_reader {
    floe_replica *replica;
    floe_node *node;
    floe_object *object;
    uint64_t size;
    floe_readahead *readahead; /* NULL if there is nothing left to fetch */
    _Atomic int64_t refuse_until_ms;
};

floe_reader *floe_reader_new(floe_replica *replica, floe_node *node, floe_object *object)
{
    floe_reader *reader = g_new0(floe_reader, 1);
    reader->replica = replica;
    reader->node = node;
    reader->object = object;
    reader->size = node->size;
    if (object && floe_object_size(object, &reader->size) && !floe_object_is_complete(object))
        reader->readahead = floe_readahead_new(replica->plan, node, reader->size);
    return reader;
}

void floe_reader_free(floe_reader *reader)
{
    g_clear_pointer(&reader->readahead, floe_readahead_free);
    g_clear_pointer(&reader->object, floe_object_unref);
    g_free(reader->node);
    g_free(reader);
}

uint64_t floe_reader_size(const floe_reader *reader)
{
    return reader->size;
}

int floe_reader_backing_fd(const floe_reader *reader)
{
    /* A failed sync takes blocks away again, and the kernel would read what is left of them. */
    bool is_worthy =
        reader->size >= MIN_PASSTHROUGH_BYTES && floe_object_is_durable(reader->object);
    return is_worthy ? floe_object_fd(reader->object) : -1;
}

void floe_reply_failure(floe_replica *replica, floe_request *request, uint64_t table,
                        const GError *error)
{
    /* A refusal must outlast the next read that happens to work. */
    floe_health_report(replica->health, table,
                       floe_error_is_refusal(error) ? FLOE_CONCERN_COPY : FLOE_CONCERN_READ, error);
    /* The file may have expired with a commit that is not here yet. */
    if (error->code == ENOENT)
        floe_follower_poke(replica->follower);
    floe_reply_error(request, EIO);
}

static void reply_from_cache(floe_reader *reader, floe_request *request, struct floe_range range)
{
    g_autoptr(GError) error = NULL;
    g_autofree uint8_t *buffer = g_malloc(range.size);
    if (floe_object_read(reader->object, range, buffer, &error)) {
        floe_reply_bytes(request, (struct floe_span){buffer, range.size});
        return;
    }
    g_prefix_error(&error, "%s: ", reader->node->path);
    floe_reply_failure(reader->replica, request, reader->node->table, error);
}

struct miss {
    floe_reader *reader;
    floe_request *request;
    struct floe_range range;
    int64_t started_ms;
};

static void on_fetched(void *data, const GError *error)
{
    g_autofree struct miss *miss = data;
    floe_reader *reader = miss->reader;
    if (!error) {
        floe_health_report(reader->replica->health, reader->node->table, FLOE_CONCERN_READ, NULL);
        reply_from_cache(reader, miss->request, miss->range);
        return;
    }
    if (floe_now_ms() - miss->started_ms > SLOW_FAILURE_MS)
        reader->refuse_until_ms = floe_now_ms() + REFUSE_MS;
    floe_reply_failure(reader->replica, miss->request, reader->node->table, error);
}

/* A reply lets the kernel close the file, so nothing touches the reader after one. */
void floe_reader_read(floe_reader *reader, floe_request *request, struct floe_range range)
{
    range = floe_range_clamp(range, reader->size);
    if (!reader->object) {
        g_autofree char *digits = g_strdup(reader->node->path);
        floe_reply_bytes(request, (struct floe_span){(uint8_t *)digits + range.offset, range.size});
        return;
    }
    struct floe_range gap;
    bool is_miss = reader->readahead && floe_object_find_gap(reader->object, range, &gap);
    if (is_miss && floe_now_ms() < reader->refuse_until_ms) {
        floe_reply_error(request, EIO);
        return;
    }
    floe_task *fetch =
        is_miss ? floe_plan_fetch(reader->replica->plan, reader->node, range, FLOE_PRIORITY_READ)
                : NULL;
    if (reader->readahead)
        floe_readahead_note(reader->readahead, range);
    struct miss miss = {reader, request, range, floe_now_ms()};
    if (fetch)
        floe_task_then(fetch, on_fetched, g_memdup2(&miss, sizeof miss));
    else
        reply_from_cache(reader, request, range);
}
