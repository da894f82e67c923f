/* Where a rewriter streams the file that it makes, front to back. */
#pragma once

#include "src/base/error.h"
#include "src/base/span.h"

struct floe_output {
    bool (*write)(void *data, struct floe_span bytes, GError **error);
    void *data;
    uint64_t size; /* written so far */
};

bool floe_output_write(struct floe_output *output, struct floe_span bytes, GError **error);

/* An output that appends to `array`, and fails with EFBIG at 4 GiB. */
struct floe_output floe_output_to_array(GByteArray *array);

/* An output that only counts. */
struct floe_output floe_output_to_nowhere(void);
