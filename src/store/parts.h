/* How an upload is cut into parts, and which of them the store has. Threads may work on
 * different parts at once. */
#pragma once

#include "src/base/error.h"
#include "src/base/span.h"

struct floe_upload_parts {
    uint64_t size;
    uint64_t part_bytes;
    unsigned count;  /* an empty object has one empty part */
    char **receipts; /* for each part, what the store gave for it; NULL until then */
};

/* Parts are a multiple of `least_bytes`, the least that needs no more than `max_count`.
 * Fails with EFBIG, and then there is nothing to clear. */
bool floe_upload_parts_plan(struct floe_upload_parts *parts, uint64_t size, uint64_t least_bytes,
                            unsigned max_count, GError **error);
void floe_upload_parts_clear(struct floe_upload_parts *parts);

struct floe_range floe_upload_parts_range(const struct floe_upload_parts *parts, unsigned index);

/* Whether there is such a part, of this size. */
bool floe_upload_parts_check(const struct floe_upload_parts *parts, unsigned index, uint64_t size,
                             GError **error);
/* The same, and whether it is the first that has not been recorded. */
bool floe_upload_parts_check_turn(const struct floe_upload_parts *parts, unsigned index,
                                  uint64_t size, GError **error);

void floe_upload_parts_record(struct floe_upload_parts *parts, unsigned index, const char *receipt);

/* Whether every part has been recorded. */
bool floe_upload_parts_check_whole(const struct floe_upload_parts *parts, GError **error);
