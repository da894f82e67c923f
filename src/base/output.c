#include "src/base/output.h"

bool floe_output_write(struct floe_output *output, struct floe_span bytes, GError **error)
{
    if (bytes.size > 0 && output->write && !output->write(output->data, bytes, error))
        return false;
    output->size += bytes.size;
    return true;
}

struct floe_output floe_output_to_nowhere(void)
{
    return (struct floe_output){0};
}

static bool append(void *data, struct floe_span bytes, GError **error)
{
    GByteArray *array = data;
    if (bytes.size > G_MAXUINT - array->len)
        return floe_fail(error, EFBIG, "its rewrite is over the limit of 4 GiB");
    floe_array_append(array, bytes);
    return true;
}

struct floe_output floe_output_to_array(GByteArray *array)
{
    return (struct floe_output){.write = append, .data = array};
}
