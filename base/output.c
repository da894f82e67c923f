#include "base/output.h"

bool floe_output_write(struct floe_output *output, struct floe_span bytes, GError **error)
{
    if (bytes.size > 0 && output->write && !output->write(output->data, bytes, error))
        return false;
    output->size += bytes.size;
    return true;
}

static bool append_to_array(void *data, struct floe_span bytes, GError **error)
{
    GByteArray *array = data;
    if (bytes.size > (size_t)G_MAXINT - array->len)
        return floe_fail(error, EFBIG, "more than 2 GiB do not fit in memory");
    floe_array_append(array, bytes);
    return true;
}

struct floe_output floe_output_to_array(GByteArray *array)
{
    return (struct floe_output){.write = append_to_array, .data = array};
}

struct floe_output floe_output_to_nowhere(void)
{
    return (struct floe_output){0};
}
