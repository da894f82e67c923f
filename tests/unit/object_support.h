/* One object in a cache of its own, for the tests of the cache's modules. */
#pragma once

#include "cache/writer.h"
#include "tests/unit/support.h"

#define BLOCK FLOE_BLOCK_BYTES
#define SIZE (3 * BLOCK + 100)
#define WHOLE ((struct floe_range){0, SIZE})
#define NAME "s3://lake/t/data/a.parquet"

typedef struct {
    char *folder;
    GByteArray *content;
    floe_cache *cache;
    floe_object *object;
} fixture;

static inline void open_cache(fixture *f)
{
    ASSERT_OK(f->cache = floe_cache_open(f->folder, &error));
    ASSERT_OK(f->object = floe_object_open(f->cache, floe_object_id_of(NAME), &error));
}

static inline void close_cache(fixture *f)
{
    g_clear_pointer(&f->object, floe_object_unref);
    g_clear_pointer(&f->cache, floe_cache_close);
}

static inline void reopen(fixture *f)
{
    close_cache(f);
    open_cache(f);
}

static inline fixture unbound_object(void)
{
    fixture f = {.folder = scratch_path("new/cache"), .content = seeded_bytes(1, SIZE)};
    open_cache(&f);
    return f;
}

static inline fixture bound_object(void)
{
    fixture f = unbound_object();
    ASSERT_OK(floe_object_bind(f.object, SIZE, "etag", &error));
    return f;
}

static inline void fixture_clear(fixture *f)
{
    close_cache(f);
    g_byte_array_unref(f->content);
    g_free(f->folder);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(fixture, fixture_clear)

/* In pieces that straddle blocks. */
static inline void append(floe_writer *writer, struct floe_span rest)
{
    for (struct floe_span piece; rest.size > 0;) {
        g_assert(floe_span_take(&rest, MIN(rest.size, 40000), &piece));
        ASSERT_OK(floe_writer_append(writer, piece, &error));
    }
}

static inline void put(fixture *f, struct floe_range range)
{
    g_autoptr(floe_writer) writer = floe_writer_new(f->object, range.offset);
    append(writer, slice(f->content, range));
}

struct flush {
    struct floe_semaphore done;
    int code;
};

static inline void on_flushed(void *data, const GError *error)
{
    struct flush *request = data;
    request->code = error ? error->code : 0;
    event_set(&request->done);
}

static inline void flush(fixture *f)
{
    struct flush request = {.done = EVENT_INIT};
    floe_cache_flush(f->cache, on_flushed, &request);
    event_wait(&request.done);
    g_assert_cmpint(request.code, ==, 0);
}

static inline struct floe_object_state recorded(fixture *f)
{
    g_autoptr(floe_txn) txn = floe_index_read(floe_cache_index(f->cache));
    return floe_object_peek(txn, floe_object_id_of(NAME));
}

static inline void assert_present(fixture *f, struct floe_range range)
{
    g_autofree uint8_t *buffer = g_malloc(range.size);
    ASSERT_OK(floe_object_read(f->object, range, buffer, &error));
    assert_same_bytes((struct floe_span){buffer, range.size}, slice(f->content, range));
}

static inline void assert_absent(fixture *f, struct floe_range range)
{
    g_autofree uint8_t *buffer = g_malloc(range.size);
    ASSERT_FAILS(floe_object_read(f->object, range, buffer, &error), ENODATA, "not in the cache");
}

static inline void assert_first_gap(fixture *f, struct floe_range range, struct floe_range expected)
{
    struct floe_range gap;
    g_assert_true(floe_object_find_gap(f->object, range, &gap));
    g_assert_cmpuint(gap.offset, ==, expected.offset);
    g_assert_cmpuint(gap.size, ==, expected.size);
}
