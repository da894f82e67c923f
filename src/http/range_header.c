#include "src/http/range_header.h"

#include <inttypes.h>

char *floe_range_header(struct floe_range range)
{
    return g_strdup_printf("range: bytes=%" PRIu64 "-%" PRIu64, range.offset,
                           floe_range_end(range) - 1);
}

static bool take_number(const char **text, char end, uint64_t *number)
{
    char *after;
    *number = g_ascii_strtoull(*text, &after, 10);
    bool valid = g_ascii_isdigit(**text) && *after == end && *number <= INT64_MAX;
    *text = after + 1;
    return valid;
}

bool floe_content_range_parse(const char *header, struct floe_range *range, uint64_t *size)
{
    if (!header || !g_str_has_prefix(header, "bytes "))
        return false;
    const char *rest = header + strlen("bytes ");
    uint64_t first, last;
    if (!take_number(&rest, '-', &first) || !take_number(&rest, '/', &last) ||
        !take_number(&rest, '\0', size) || first > last || last >= *size)
        return false;
    *range = (struct floe_range){first, last - first + 1};
    return true;
}
