/* A column's value as a person types it, and which partitions may hold it. A date or a
 * timestamp is a period, as long as its text is short: "2026-03" is all of that month. */
#pragma once

#include "src/format/avro/avro.h"

/* Those by which a partition can be chosen. */
enum floe_transform {
    FLOE_TRANSFORM_OTHER,
    FLOE_TRANSFORM_IDENTITY,
    FLOE_TRANSFORM_YEAR,
    FLOE_TRANSFORM_MONTH,
    FLOE_TRANSFORM_DAY,
    FLOE_TRANSFORM_HOUR,
};

enum floe_transform floe_transform_parse(const char *name);

typedef struct floe_partition_value floe_partition_value;

/* `type` is the column's, as a schema spells it. Fails with EINVAL, saying what would do. */
floe_partition_value *floe_partition_value_parse(const char *type, const char *text,
                                                 GError **error);
void floe_partition_value_free(floe_partition_value *value);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_partition_value, floe_partition_value_free)

/* Whether a file may hold the value, given a partition field that is made from its column.
 * In any doubt, it may. */
bool floe_partition_value_fits(const floe_partition_value *value, enum floe_transform transform,
                               const floe_avro_field *field);
