/* Builds Avro files, and splices them with a pass that changes every field that it chooses. */
#pragma once

#include "src/format/avro/avro.h"
#include "src/format/avro/container.h"
#include "tests/unit/compress.h"
#include "tests/unit/support.h"

#define SYNC "0123456789abcdef"

struct codec {
    const char *name;
    enum floe_codec id;
};

static const struct codec codecs[] = {{"null", FLOE_CODEC_NONE},
                                      {"deflate", FLOE_CODEC_DEFLATE},
                                      {"snappy", FLOE_CODEC_SNAPPY},
                                      {"zstandard", FLOE_CODEC_ZSTD}};
#define PLAIN (codecs[0])

/* Schemas here are spelled with ' for ". */
static inline GByteArray *file_new(const char *schema, struct codec codec)
{
    g_autofree char *json = g_strdelimit(g_strdup(schema), "'", '"');
    const char *const header[] = {"avro.schema", json, "avro.codec", codec.name, "content", "data"};
    GByteArray *file = g_byte_array_new();
    floe_array_append(file, BYTES("Obj\1"));
    floe_zigzag_append(file, G_N_ELEMENTS(header) / 2);
    for (size_t i = 0; i < G_N_ELEMENTS(header); i++)
        floe_avro_append_bytes(file, floe_span_of_string(header[i]));
    floe_array_append(file, BYTES("\0" SYNC));
    return file;
}

static inline void add_block(GByteArray *file, struct codec codec, int64_t count,
                             struct floe_span records)
{
    g_autoptr(GByteArray) packed = compressed(codec.id, records);
    if (codec.id == FLOE_CODEC_SNAPPY) {
        uint32_t crc = libdeflate_crc32(0, records.data, records.size);
        g_byte_array_append(packed, (const uint8_t *)&(uint32_t){GUINT32_TO_BE(crc)}, sizeof crc);
    }
    floe_zigzag_append(file, count);
    floe_avro_append_bytes(file, floe_span_of_array(packed));
    floe_array_append(file, BYTES(SYNC));
}

/* A pass over a file, with the fields of ids 0 to 7 chosen at its top and in field 0. */
#define IDS 8
struct pass {
    floe_avro_field *top[IDS];
    floe_avro_field *inner[IDS];
    floe_avro_field *named; /* "path", which has no id */
};

/* Returns the spliced file, or NULL. */
static inline GByteArray *splice(struct floe_span file, floe_avro_visit_fn *visit, GError **error)
{
    g_autoptr(floe_avro) avro = floe_avro_open(file, error);
    if (!avro)
        return NULL;
    struct pass pass = {.named = floe_avro_select(avro, NULL, 999, "path")};
    for (int id = 0; id < IDS; id++) {
        pass.top[id] = floe_avro_select(avro, NULL, id, "none");
        pass.inner[id] = pass.top[0] ? floe_avro_select(avro, pass.top[0], id, "none") : NULL;
    }
    g_autoptr(GByteArray) out = g_byte_array_new();
    struct floe_output output = floe_output_to_array(out);
    return floe_avro_each(avro, visit, &pass, &output, error) ? g_steal_pointer(&out) : NULL;
}

static inline void assert_splices(const GByteArray *file, floe_avro_visit_fn *visit,
                                  const GByteArray *expected)
{
    g_autoptr(GByteArray) out = NULL;
    ASSERT_OK(out = splice(floe_span_of_array(file), visit, &error));
    assert_same_bytes(floe_span_of_array(out), floe_span_of_array(expected));
}

/* Adds `step` to a long, and as many '!' to bytes. */
static inline void bump(floe_avro_field *field, int step)
{
    int64_t number;
    struct floe_span bytes;
    if (floe_avro_get_long(field, &number))
        g_assert_true(floe_avro_set_long(field, (int64_t)((uint64_t)number + (uint64_t)step)));
    if (floe_avro_get_bytes(field, &bytes)) {
        g_autoptr(GByteArray) longer = g_byte_array_new();
        floe_array_append(longer, bytes);
        g_byte_array_append(longer, (const uint8_t *)"!", (guint)step);
        g_assert_true(floe_avro_set_bytes(field, floe_span_of_array(longer)));
    }
}

static inline bool bump_all(const struct pass *pass, int step)
{
    bump(pass->named, step);
    for (int id = 0; id < IDS; id++) {
        bump(pass->top[id], step);
        bump(pass->inner[id], step);
    }
    return true;
}

static inline bool replace_with_same(void *pass, GError **error)
{
    return bump_all(pass, 0);
}

static inline bool replace_with_next(void *pass, GError **error)
{
    return bump_all(pass, 1);
}
