/* Thrift's compact protocol, in which Parquet writes its footer and page headers. */
#pragma once

#include "src/base/span.h"

/* How deeply a value that is being skipped may nest. */
#define FLOE_THRIFT_MAX_DEPTH 32

enum floe_thrift_type {
    FLOE_THRIFT_NONE,
    FLOE_THRIFT_TRUE,
    FLOE_THRIFT_FALSE,
    FLOE_THRIFT_I8,
    FLOE_THRIFT_I16,
    FLOE_THRIFT_I32,
    FLOE_THRIFT_I64,
    FLOE_THRIFT_DOUBLE,
    FLOE_THRIFT_BINARY,
    FLOE_THRIFT_LIST,
    FLOE_THRIFT_SET,
    FLOE_THRIFT_MAP,
    FLOE_THRIFT_STRUCT,
    FLOE_THRIFT_UUID,
};

/* Walks borrowed bytes and allocates nothing. Damage, or a value of a type other
 * than the one asked for, sets `damaged` for good; from then on every loop ends
 * and every value is zero, so a parser checks once, at its end.
 *
 *     for (struct floe_thrift_cursor field = {0}; floe_thrift_next_field(in, &field);)
 *         if (field.id == 3)
 *             rows = floe_thrift_take_i64(in);
 *
 * A value that the loop's body leaves alone is skipped. A loop that is left
 * early leaves the reader unusable. */
struct floe_thrift_reader {
    struct floe_span rest;
    enum floe_thrift_type waiting; /* the value at the front of `rest`, if not yet taken */
    bool damaged;
    bool too_deep; /* why it is damaged, if so */
};

/* A place in one struct or list. It starts as all zeros. */
struct floe_thrift_cursor {
    bool entered;
    int id;                     /* in a struct: the current field */
    uint64_t left;              /* in a list: how many elements follow */
    enum floe_thrift_type type; /* in a list: their type */
};

/* A reader that stands before the struct with which `bytes` begin. */
struct floe_thrift_reader floe_thrift_read(struct floe_span bytes);

bool floe_thrift_next_field(struct floe_thrift_reader *in, struct floe_thrift_cursor *field);
bool floe_thrift_next_element(struct floe_thrift_reader *in, struct floe_thrift_cursor *list);

bool floe_thrift_take_bool(struct floe_thrift_reader *in);
/* These take an I16, I32 or I64, so long as its value fits. */
int32_t floe_thrift_take_i32(struct floe_thrift_reader *in);
int64_t floe_thrift_take_i64(struct floe_thrift_reader *in);
struct floe_span floe_thrift_take_binary(struct floe_thrift_reader *in);

/* Appends the fields of one struct to `out`. A nested struct has a writer of its
 * own, which must be ended before the outer one is used again. */
struct floe_thrift_writer {
    GByteArray *out;
    int last_id;
};

/* Begins a struct that is not a field: the outermost one, or an element of a list. */
struct floe_thrift_writer floe_thrift_begin(GByteArray *out);
void floe_thrift_end(struct floe_thrift_writer *writer);

void floe_thrift_put_bool(struct floe_thrift_writer *writer, int id, bool value);
void floe_thrift_put_i32(struct floe_thrift_writer *writer, int id, int32_t value);
void floe_thrift_put_i64(struct floe_thrift_writer *writer, int id, int64_t value);
void floe_thrift_put_binary(struct floe_thrift_writer *writer, int id, struct floe_span value);
struct floe_thrift_writer floe_thrift_put_struct(struct floe_thrift_writer *writer, int id);

/* Writes a list's header; the caller then appends or begins `count` elements. */
void floe_thrift_put_list(struct floe_thrift_writer *writer, int id, enum floe_thrift_type type,
                          size_t count);
void floe_thrift_append_i32(GByteArray *out, int32_t value);
void floe_thrift_append_binary(GByteArray *out, struct floe_span value);
