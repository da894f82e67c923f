/* A version 1 page compresses its levels together with its values, and prefixes
 * RLE levels with their size. A version 2 page keeps the levels uncompressed in
 * front, and their sizes in its header. */
#include "src/format/parquet/page.h"

#include "src/format/codec.h"
#include "src/format/parquet/packed.h"
#include "src/format/parquet/thrift.h"

#include <libdeflate.h>

/* How much is allocated on a header's word alone; past it, the data must show the need. */
#define TRUSTED_PAGE_SIZE (8 << 20)

struct header {
    struct floe_parquet_page page;
    int32_t described_type; /* the type that the nested header belongs to */
    int32_t stored_size;
    bool has_crc;
    uint32_t crc;
};

/* DataPageHeader and DictionaryPageHeader agree in their first two fields. */
static void take_v1_header(struct floe_thrift_reader *in, struct header *header, int32_t type)
{
    header->described_type = type;
    for (struct floe_thrift_cursor field = {0}; floe_thrift_next_field(in, &field);) {
        if (field.id == 1)
            header->page.value_count = floe_thrift_take_i32(in);
        else if (field.id == 2)
            header->page.encoding = floe_thrift_take_i32(in);
        else if (field.id == 3 && type == FLOE_PARQUET_DATA_PAGE)
            header->page.level_encoding = floe_thrift_take_i32(in);
    }
}

static void take_v2_header(struct floe_thrift_reader *in, struct header *header)
{
    header->described_type = FLOE_PARQUET_DATA_PAGE_V2;
    for (struct floe_thrift_cursor field = {0}; floe_thrift_next_field(in, &field);) {
        if (field.id == 1)
            header->page.value_count = floe_thrift_take_i32(in);
        else if (field.id == 2)
            header->page.null_count = floe_thrift_take_i32(in);
        else if (field.id == 3)
            header->page.row_count = floe_thrift_take_i32(in);
        else if (field.id == 4)
            header->page.encoding = floe_thrift_take_i32(in);
        else if (field.id == 5)
            header->page.definition_size = floe_thrift_take_i32(in);
        else if (field.id == 6)
            header->page.repetition_size = floe_thrift_take_i32(in);
        else if (field.id == 7)
            header->page.stored_plain = !floe_thrift_take_bool(in);
    }
}

static struct header take_header(struct floe_thrift_reader *in)
{
    struct header header = {.page = {.type = -1, .encoding = -1, .decoded_size = -1},
                            .described_type = -1,
                            .stored_size = -1};
    for (struct floe_thrift_cursor field = {0}; floe_thrift_next_field(in, &field);) {
        header.has_crc |= field.id == 4;
        if (field.id == 1)
            header.page.type = floe_thrift_take_i32(in);
        else if (field.id == 2)
            header.page.decoded_size = floe_thrift_take_i32(in);
        else if (field.id == 3)
            header.stored_size = floe_thrift_take_i32(in);
        else if (field.id == 4)
            header.crc = (uint32_t)floe_thrift_take_i64(in);
        else if (field.id == 5)
            take_v1_header(in, &header, FLOE_PARQUET_DATA_PAGE);
        else if (field.id == 7)
            take_v1_header(in, &header, FLOE_PARQUET_DICTIONARY_PAGE);
        else if (field.id == 8)
            take_v2_header(in, &header);
    }
    return header;
}

static bool is_sound(const struct header *header)
{
    const struct floe_parquet_page *page = &header->page;
    if (page->type < 0 || page->decoded_size < 0 || header->stored_size < 0)
        return false;
    if (page->type == FLOE_PARQUET_INDEX_PAGE || page->type > FLOE_PARQUET_DATA_PAGE_V2)
        return header->described_type < 0;
    if (page->type == FLOE_PARQUET_DATA_PAGE_V2 &&
        (page->row_count != page->value_count || page->repetition_size < 0 ||
         page->definition_size < 0 ||
         (int64_t)page->repetition_size + page->definition_size > page->decoded_size))
        return false;
    return header->described_type == page->type && page->value_count >= 0 && page->encoding >= 0;
}

bool floe_parquet_page_take(struct floe_span *chunk, struct floe_parquet_page *page, GError **error)
{
    struct floe_thrift_reader in = floe_thrift_read(*chunk);
    struct header header = take_header(&in);
    if (in.too_deep)
        return floe_fail(error, EFBIG, "a page header has more than %d levels of nesting",
                         FLOE_THRIFT_MAX_DEPTH);
    if (in.damaged || !is_sound(&header))
        return floe_fail(error, EBADMSG, "damaged page header");
    *page = header.page;
    if (!floe_span_take(&in.rest, header.stored_size, &page->stored))
        return floe_fail(error, EBADMSG, "a page runs past the end of its chunk");
    if (header.has_crc && header.crc != libdeflate_crc32(0, page->stored.data, page->stored.size))
        return floe_fail(error, EBADMSG, "a page does not match its checksum");
    *chunk = in.rest;
    return true;
}

static bool decode_exactly(enum floe_codec codec, struct floe_span in, size_t size, GByteArray *out)
{
    return floe_codec_decode(codec, in, MIN(size, TRUSTED_PAGE_SIZE), size, out, NULL) &&
           out->len == size;
}

static bool take_big_endian(struct floe_span *rest, size_t *value)
{
    struct floe_span bytes;
    if (!floe_span_take(rest, 4, &bytes))
        return false;
    *value = GUINT32_SWAP_LE_BE((uint32_t)floe_parquet_number(bytes));
    return true;
}

/* Appends the sized LZ4 blocks that follow until `out` is `end` bytes long. */
static bool decode_hadoop_pieces(struct floe_span *in, size_t end, GByteArray *out)
{
    g_autoptr(GByteArray) decoded = g_byte_array_new();
    while (out->len < end) {
        size_t size;
        struct floe_span piece;
        if (!take_big_endian(in, &size) || !floe_span_take(in, size, &piece) ||
            !floe_codec_decode(FLOE_CODEC_LZ4_BLOCK, piece, 0, end - out->len, decoded, NULL))
            return false;
        floe_array_append(out, floe_span_of_array(decoded));
    }
    return true;
}

/* Hadoop's framing is a series of blocks: each is its decoded size and its pieces. */
static bool decode_hadoop_lz4(struct floe_span in, size_t size, GByteArray *out)
{
    g_byte_array_set_size(out, 0);
    while (in.size > 0) {
        size_t block_size;
        if (!take_big_endian(&in, &block_size) || block_size > size - out->len ||
            !decode_hadoop_pieces(&in, out->len + block_size, out))
            return false;
    }
    return out->len == size;
}

static bool decode(int32_t codec, struct floe_span in, size_t size, GByteArray *out)
{
    switch (codec) {
    case FLOE_PARQUET_SNAPPY:
        return decode_exactly(FLOE_CODEC_SNAPPY, in, size, out);
    case FLOE_PARQUET_GZIP:
        return decode_exactly(FLOE_CODEC_GZIP, in, size, out);
    case FLOE_PARQUET_ZSTD:
        return decode_exactly(FLOE_CODEC_ZSTD, in, size, out);
    case FLOE_PARQUET_LZ4_RAW:
        return decode_exactly(FLOE_CODEC_LZ4_BLOCK, in, size, out);
    default: /* Writers have meant three things by LZ4, and nothing tells which. */
        return decode_hadoop_lz4(in, size, out) ||
               decode_exactly(FLOE_CODEC_LZ4_BLOCK, in, size, out) ||
               decode_exactly(FLOE_CODEC_LZ4_FRAME, in, size, out);
    }
}

static bool check_codec(int32_t codec, GError **error)
{
    if (codec == FLOE_PARQUET_LZO || codec == FLOE_PARQUET_BROTLI)
        return floe_fail(error, ENOTSUP, "Parquet's %s codec is not supported",
                         codec == FLOE_PARQUET_LZO ? "LZO" : "Brotli");
    if (codec < 0 || codec > FLOE_PARQUET_LZ4_RAW)
        return floe_fail(error, ENOTSUP, "Parquet codec %d is not supported", codec);
    return true;
}

/* Replaces `bytes` with the `size` bytes that they decode to. */
static bool decompress(int32_t codec, struct floe_span *bytes, size_t size, GByteArray *buffer,
                       GError **error)
{
    if (!check_codec(codec, error))
        return false;
    if (size > FLOE_PARQUET_MAX_PAGE_SIZE)
        return floe_fail(error, EFBIG, "a page is larger than %d bytes",
                         FLOE_PARQUET_MAX_PAGE_SIZE);
    /* No codec's output is empty, but writers store nothing for nothing. */
    if (codec == FLOE_PARQUET_UNCOMPRESSED || bytes->size == 0)
        return bytes->size == size || floe_fail(error, EBADMSG, "a page's two sizes disagree");
    if (!decode(codec, *bytes, size, buffer))
        return floe_fail(error, EBADMSG, "a compressed page is damaged");
    *bytes = floe_span_of_array(buffer);
    return true;
}

static bool fail_null(GError **error)
{
    return floe_fail(error, EBADMSG, "a value is null");
}

static bool fail_levels(GError **error)
{
    return floe_fail(error, EBADMSG, "damaged definition levels");
}

/* In a flat column a definition level is one bit, and 0 stands for a null. */
static bool check_rle_levels(struct floe_span levels, int32_t count, GError **error)
{
    struct floe_parquet_rle rle;
    floe_parquet_rle_start(&rle, levels, 1);
    for (int32_t i = 0; i < count; i++) {
        uint64_t level;
        if (!floe_parquet_rle_next(&rle, &level) || level > 1)
            return fail_levels(error);
        if (level == 0)
            return fail_null(error);
    }
    return true;
}

/* Unlike RLE's packed runs, these fill each byte from its high bit. */
static bool take_bit_packed_levels(struct floe_span *rest, int32_t count, GError **error)
{
    struct floe_span levels;
    if (!floe_span_take(rest, ((uint64_t)count + 7) / 8, &levels))
        return fail_levels(error);
    for (int32_t i = 0; i < count; i++)
        if (!(levels.data[i / 8] & 0x80 >> i % 8))
            return fail_null(error);
    return true;
}

static bool take_v1_levels(const struct floe_parquet_page *page, struct floe_span *rest,
                           GError **error)
{
    if (page->level_encoding == FLOE_PARQUET_BIT_PACKED)
        return take_bit_packed_levels(rest, page->value_count, error);
    if (page->level_encoding != FLOE_PARQUET_RLE)
        return floe_fail(error, ENOTSUP, "Parquet level encoding %d is not supported",
                         page->level_encoding);
    struct floe_span levels;
    if (!floe_parquet_take_sized(rest, &levels))
        return fail_levels(error);
    return check_rle_levels(levels, page->value_count, error);
}

static bool open_v2(const struct floe_parquet_page *page, int32_t codec, bool nullable,
                    GByteArray *buffer, struct floe_span *values, GError **error)
{
    struct floe_span repetitions, definitions;
    if (!floe_span_take(values, page->repetition_size, &repetitions) ||
        !floe_span_take(values, page->definition_size, &definitions))
        return fail_levels(error);
    if (page->null_count > 0)
        return fail_null(error);
    if (nullable && !check_rle_levels(definitions, page->value_count, error))
        return false;
    size_t size = page->decoded_size - repetitions.size - definitions.size;
    return decompress(page->stored_plain ? FLOE_PARQUET_UNCOMPRESSED : codec, values, size, buffer,
                      error);
}

bool floe_parquet_page_open(const struct floe_parquet_page *page, int32_t codec, bool nullable,
                            GByteArray *buffer, struct floe_span *values, GError **error)
{
    *values = page->stored;
    if (page->type == FLOE_PARQUET_DATA_PAGE_V2)
        return open_v2(page, codec, nullable, buffer, values, error);
    if (!decompress(codec, values, page->decoded_size, buffer, error))
        return false;
    bool has_levels = nullable && page->type == FLOE_PARQUET_DATA_PAGE;
    return !has_levels || take_v1_levels(page, values, error);
}
