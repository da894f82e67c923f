#include "base/output.h"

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
