/* Catches in memory the file that a rewriter streams. */
#pragma once

#include "base/output.h"

static inline bool append_to_array(void *array, struct floe_span bytes, GError **error)
{
    floe_array_append(array, bytes);
    return true;
}

static inline struct floe_output output_to_array(GByteArray *array)
{
    return (struct floe_output){.write = append_to_array, .data = array};
}
