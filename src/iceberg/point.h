/* A point in a table's or a catalog's history, as --at names it. */
#pragma once

#include "src/base/error.h"

#include <stdint.h>

enum floe_point_kind {
    FLOE_POINT_NONE,
    FLOE_POINT_SNAPSHOT, /* `number` is its id */
    FLOE_POINT_TIME,     /* `number` is in milliseconds since 1970 */
    FLOE_POINT_NAME,     /* a branch, a tag or a Nessie commit */
};

struct floe_point {
    enum floe_point_kind kind;
    int64_t number;
    const char *text; /* as typed; "" for none */
};

/* Digits are a snapshot id. An ISO 8601 date or time is a time, in UTC unless it
 * has an offset. Anything else is a name. Borrows `text`, which may be NULL. */
struct floe_point floe_point_parse(const char *text);
