/* What to present as current, in place of what a metadata file says. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define FLOE_NO_SNAPSHOT (-1)
#define FLOE_AS_RECORDED INT64_MIN

struct floe_overrides {
    int64_t snapshot_id; /* may be FLOE_NO_SNAPSHOT */
    int64_t schema_id;
    int64_t spec_id;
    int64_t sort_order_id;
};

#define FLOE_NO_OVERRIDES                                                                          \
    ((struct floe_overrides){FLOE_AS_RECORDED, FLOE_AS_RECORDED, FLOE_AS_RECORDED,                 \
                             FLOE_AS_RECORDED})

struct floe_pin {
    struct floe_overrides overrides;
    const char *at; /* a point in the table's own history, applied after them; or "" */
    /* The version was stored by cache format 1 and may have been served, so its rewrite must
     * keep the very bytes that it had then. */
    bool is_format_1;
};
