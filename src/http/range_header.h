/* HTTP's Range and Content-Range. No I/O. */
#pragma once

#include "src/base/span.h"

/* "range: bytes=FIRST-LAST", for a range that is not empty. */
char *floe_range_header(struct floe_range range);

/* Parses "bytes FIRST-LAST/SIZE"; false unless the range lies inside the size. */
bool floe_content_range_parse(const char *header, struct floe_range *range, uint64_t *size);
