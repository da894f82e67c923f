#include "src/store/parts.h"

#include "src/base/text.h"

/* The most that every store takes. It bounds a part, which is held in memory. */
#define MAX_OBJECT_BYTES ((uint64_t)5 << 40)

/* At least 1. */
static uint64_t pieces_of(uint64_t size, uint64_t piece)
{
    return size > 0 ? (size - 1) / piece + 1 : 1;
}

bool floe_upload_parts_plan(struct floe_upload_parts *parts, uint64_t size, uint64_t least_bytes,
                            unsigned max_count, GError **error)
{
    if (size > MAX_OBJECT_BYTES)
        return floe_fail(error, EFBIG, "floefs sends no file of over 5 TiB");
    uint64_t part_bytes = least_bytes * pieces_of(size, least_bytes * max_count);
    unsigned count = (unsigned)pieces_of(size, part_bytes);
    *parts = (struct floe_upload_parts){size, part_bytes, count, g_new0(char *, count)};
    return true;
}

void floe_upload_parts_clear(struct floe_upload_parts *parts)
{
    for (unsigned i = 0; i < parts->count; i++)
        g_free(parts->receipts[i]);
    g_free(parts->receipts);
}

struct floe_range floe_upload_parts_range(const struct floe_upload_parts *parts, unsigned index)
{
    struct floe_range range = {index * parts->part_bytes, parts->part_bytes};
    return floe_range_clamp(range, parts->size);
}

bool floe_upload_parts_check(const struct floe_upload_parts *parts, unsigned index, uint64_t size,
                             GError **error)
{
    return (index < parts->count && size == floe_upload_parts_range(parts, index).size) ||
           floe_fail(error, EINVAL, "part %u does not fit the upload", index + 1);
}

bool floe_upload_parts_check_turn(const struct floe_upload_parts *parts, unsigned index,
                                  uint64_t size, GError **error)
{
    if (!floe_upload_parts_check(parts, index, size, error))
        return false;
    return (!parts->receipts[index] && (index == 0 || parts->receipts[index - 1])) ||
           floe_fail(error, EINVAL, "part %u is out of order", index + 1);
}

void floe_upload_parts_record(struct floe_upload_parts *parts, unsigned index, const char *receipt)
{
    floe_text_set(&parts->receipts[index], receipt);
}

bool floe_upload_parts_check_whole(const struct floe_upload_parts *parts, GError **error)
{
    for (unsigned i = 0; i < parts->count; i++) {
        if (!parts->receipts[i])
            return floe_fail(error, EINVAL, "part %u was never sent", i + 1);
    }
    return true;
}
