/* Each encoding is a pair of functions: one starts a page, the other takes a value.
 * Nothing is decoded ahead, so memory does not depend on the counts in a page. */
#include "src/format/parquet/values.h"

#include "src/format/parquet/packed.h"

#define INT64_SIZE 8
#define ANY_TYPE (-1)

struct encoding {
    const char *name;
    int type; /* the only one that it can hold, or ANY_TYPE */
    bool (*start)(floe_parquet_values *values);
    bool (*next)(floe_parquet_values *values, struct floe_span *value);
};

struct floe_parquet_values {
    enum floe_parquet_type type;
    struct floe_span dictionary;
    GArray *entry_offsets; /* uint32_t, into `dictionary`; NULL without one */

    const struct encoding *encoding;
    struct floe_span rest;
    uint32_t count, left;
    struct floe_parquet_rle indices;
    struct floe_parquet_delta numbers; /* the values, or their (suffixes') lengths */
    struct floe_parquet_delta prefix_lengths;

    /* Space for a value that is not in the page in one piece. */
    uint64_t number_le;
    GByteArray *text;
};

static bool take_plain(enum floe_parquet_type type, struct floe_span *rest, struct floe_span *value)
{
    if (type == FLOE_PARQUET_INT64)
        return floe_span_take(rest, INT64_SIZE, value);
    return floe_parquet_take_sized(rest, value);
}

/* Bytes after the last value mean that the page is being misread, as when a nullable
 * column is taken for a required one. fastparquet's eight zeros are the exception. */
static bool is_used_up(struct floe_span rest)
{
    return rest.size == 0 || (rest.size == 8 && floe_parquet_number(rest) == 0);
}

static bool start_plain(floe_parquet_values *values)
{
    struct floe_span rest = values->rest, value;
    for (uint32_t i = 0; i < values->count; i++)
        if (!take_plain(values->type, &rest, &value))
            return false;
    return is_used_up(rest);
}

static bool next_plain(floe_parquet_values *values, struct floe_span *value)
{
    return take_plain(values->type, &values->rest, value);
}

static bool start_indices(floe_parquet_values *values)
{
    struct floe_span width;
    return values->entry_offsets && floe_span_take(&values->rest, 1, &width) &&
           floe_parquet_rle_start(&values->indices, values->rest, width.data[0]);
}

static bool next_entry(floe_parquet_values *values, struct floe_span *value)
{
    uint64_t index;
    if (!floe_parquet_rle_next(&values->indices, &index) || index >= values->entry_offsets->len)
        return false;
    uint32_t offset = g_array_index(values->entry_offsets, uint32_t, index);
    struct floe_span rest = {values->dictionary.data + offset, values->dictionary.size - offset};
    return take_plain(values->type, &rest, value);
}

static struct floe_span hold_number(floe_parquet_values *values, uint64_t number)
{
    values->number_le = GUINT64_TO_LE(number);
    return (struct floe_span){(const uint8_t *)&values->number_le, INT64_SIZE};
}

static bool start_deltas(floe_parquet_values *values)
{
    return floe_parquet_delta_start(&values->numbers, values->rest, values->count);
}

static bool next_delta(floe_parquet_values *values, struct floe_span *value)
{
    uint64_t number;
    if (!floe_parquet_delta_next(&values->numbers, &number))
        return false;
    *value = hold_number(values, number);
    return true;
}

static bool start_lengths(floe_parquet_values *values)
{
    return start_deltas(values) && floe_parquet_delta_find_end(&values->numbers, &values->rest);
}

static bool next_by_length(floe_parquet_values *values, struct floe_span *value)
{
    uint64_t length;
    return floe_parquet_delta_next(&values->numbers, &length) &&
           floe_span_take(&values->rest, (uint32_t)length, value) &&
           (values->left > 1 || is_used_up(values->rest));
}

static bool start_prefixes(floe_parquet_values *values)
{
    g_byte_array_set_size(values->text, 0);
    return floe_parquet_delta_start(&values->prefix_lengths, values->rest, values->count) &&
           floe_parquet_delta_find_end(&values->prefix_lengths, &values->rest) &&
           start_lengths(values);
}

/* Every byte of `text` comes from a suffix in this page, so the page bounds its size. */
static bool next_by_prefix(floe_parquet_values *values, struct floe_span *value)
{
    uint64_t kept;
    struct floe_span suffix;
    if (!floe_parquet_delta_next(&values->prefix_lengths, &kept) ||
        (uint32_t)kept > values->text->len || !next_by_length(values, &suffix))
        return false;
    g_byte_array_set_size(values->text, (uint32_t)kept);
    floe_array_append(values->text, suffix);
    *value = floe_span_of_array(values->text);
    return true;
}

static bool start_streams(floe_parquet_values *values)
{
    return values->rest.size == (uint64_t)values->count * INT64_SIZE;
}

static bool next_from_streams(floe_parquet_values *values, struct floe_span *value)
{
    const uint8_t *first = values->rest.data + (values->count - values->left);
    uint64_t number = 0;
    for (size_t stream = 0; stream < INT64_SIZE; stream++)
        number |= (uint64_t)first[stream * values->count] << (8 * stream);
    *value = hold_number(values, number);
    return true;
}

static const struct encoding encodings[] = {
    [FLOE_PARQUET_PLAIN] = {"PLAIN", ANY_TYPE, start_plain, next_plain},
    [FLOE_PARQUET_PLAIN_DICTIONARY] = {"PLAIN_DICTIONARY", ANY_TYPE, start_indices, next_entry},
    [FLOE_PARQUET_RLE_DICTIONARY] = {"RLE_DICTIONARY", ANY_TYPE, start_indices, next_entry},
    [FLOE_PARQUET_DELTA_BINARY_PACKED] = {"DELTA_BINARY_PACKED", FLOE_PARQUET_INT64, start_deltas,
                                          next_delta},
    [FLOE_PARQUET_DELTA_LENGTH_BYTE_ARRAY] = {"DELTA_LENGTH_BYTE_ARRAY", FLOE_PARQUET_BYTE_ARRAY,
                                              start_lengths, next_by_length},
    [FLOE_PARQUET_DELTA_BYTE_ARRAY] = {"DELTA_BYTE_ARRAY", FLOE_PARQUET_BYTE_ARRAY, start_prefixes,
                                       next_by_prefix},
    [FLOE_PARQUET_BYTE_STREAM_SPLIT] = {"BYTE_STREAM_SPLIT", FLOE_PARQUET_INT64, start_streams,
                                        next_from_streams},
};

floe_parquet_values *floe_parquet_values_new(enum floe_parquet_type type)
{
    floe_parquet_values *values = g_new0(floe_parquet_values, 1);
    values->type = type;
    values->text = g_byte_array_sized_new(1); /* so that an empty value has an address */
    return values;
}

void floe_parquet_values_free(floe_parquet_values *values)
{
    if (!values)
        return;
    g_clear_pointer(&values->entry_offsets, g_array_unref);
    g_byte_array_unref(values->text);
    g_free(values);
}

/* An entry takes four bytes or more, so the offsets are no larger than the page. */
static bool index_dictionary(floe_parquet_values *values, uint32_t count)
{
    struct floe_span rest = values->dictionary, entry;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t offset = (uint32_t)(values->dictionary.size - rest.size);
        if (!take_plain(values->type, &rest, &entry))
            return false;
        g_array_append_val(values->entry_offsets, offset);
    }
    return is_used_up(rest);
}

bool floe_parquet_values_set_dictionary(floe_parquet_values *values, int32_t encoding,
                                        struct floe_span bytes, uint32_t count, GError **error)
{
    if (encoding != FLOE_PARQUET_PLAIN && encoding != FLOE_PARQUET_PLAIN_DICTIONARY)
        return floe_fail(error, ENOTSUP, "Parquet dictionary encoding %d is not supported",
                         encoding);
    if (values->entry_offsets || values->encoding)
        return floe_fail(error, EBADMSG, "a dictionary page is not the first of its chunk");
    values->dictionary = bytes;
    values->entry_offsets = g_array_new(false, false, sizeof(uint32_t));
    return index_dictionary(values, count) || floe_fail(error, EBADMSG, "damaged dictionary page");
}

static bool fail_damaged(const floe_parquet_values *values, GError **error)
{
    return floe_fail(error, EBADMSG, "damaged %s page", values->encoding->name);
}

bool floe_parquet_values_start_page(floe_parquet_values *values, int32_t encoding,
                                    struct floe_span bytes, uint32_t count, GError **error)
{
    values->left = 0;
    if ((uint32_t)encoding >= G_N_ELEMENTS(encodings) || !encodings[encoding].name)
        return floe_fail(error, ENOTSUP, "Parquet encoding %d is not supported", encoding);
    values->encoding = &encodings[encoding];
    values->rest = bytes;
    values->count = count;
    bool fits = values->encoding->type == ANY_TYPE || values->encoding->type == (int)values->type;
    if (!fits || !values->encoding->start(values))
        return fail_damaged(values, error);
    values->left = count;
    return true;
}

uint32_t floe_parquet_values_left(const floe_parquet_values *values)
{
    return values->left;
}

bool floe_parquet_values_next(floe_parquet_values *values, struct floe_span *value, GError **error)
{
    if (values->left == 0)
        return floe_fail(error, EBADMSG, "the page has no more values");
    if (!values->encoding->next(values, value))
        return fail_damaged(values, error);
    values->left--;
    return true;
}
