/* An Avro schema, reduced to what is needed to find one's way through its data. */
#pragma once

#include "src/base/error.h"
#include "src/base/span.h"

enum floe_avro_kind {
    FLOE_AVRO_FIXED, /* null, boolean, float and double too */
    FLOE_AVRO_LONG,  /* int and enum too */
    FLOE_AVRO_BYTES, /* string too */
    FLOE_AVRO_ARRAY,
    FLOE_AVRO_MAP,
    FLOE_AVRO_UNION,
    FLOE_AVRO_RECORD,
};

/* A tree: a named type is repeated wherever it is used. A record leaves out the
 * fields that take no bytes, so that the size of the data bounds a walk through it. */
struct floe_avro_type {
    enum floe_avro_kind kind;
    size_t size;                     /* of a fixed value */
    bool is_empty;                   /* its values take no bytes */
    size_t count;                    /* of fields or branches; 1 for an array or map */
    struct floe_avro_type *children; /* `count` of them */
    char *label;                     /* as a field: see floe_avro_type_field */
    void *selected;                  /* for the splicer */
};

/* Fails with EBADMSG, for a recursive type too, and with EFBIG past a limit. */
struct floe_avro_type *floe_avro_schema_parse(struct floe_span json, GError **error);
void floe_avro_schema_free(struct floe_avro_type *schema);

/* A record's field by Iceberg's field id, else by name if it has no id; or NULL. */
struct floe_avro_type *floe_avro_type_field(const struct floe_avro_type *record, int id,
                                            const char *name);

/* The type itself, or a union's first branch, of this kind; or NULL. */
struct floe_avro_type *floe_avro_type_branch(struct floe_avro_type *type, enum floe_avro_kind kind);
