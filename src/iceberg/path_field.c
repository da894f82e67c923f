#include "src/iceberg/path_field.h"

#define MAX_PATH_BYTES 8192

char *floe_path_of_span(struct floe_span bytes, const char *what, GError **error)
{
    if (bytes.size > MAX_PATH_BYTES) {
        floe_fail(error, EFBIG, "%s is over the limit of 8 KiB", what);
        return NULL;
    }
    char *path = bytes.size > 0 ? floe_span_to_string(bytes) : NULL;
    if (!path)
        floe_fail(error, EBADMSG, "damaged: %s is missing or is not a path", what);
    return path;
}

char *floe_path_field_get(const floe_avro_field *field, const char *what, GError **error)
{
    struct floe_span bytes = {0};
    floe_avro_get_bytes(field, &bytes);
    return floe_path_of_span(bytes, what, error);
}

void floe_path_field_rewrite(floe_avro_field *field, const struct floe_rewriter *rewriter,
                             const char *recorded)
{
    g_autofree char *path = floe_rewriter_path(rewriter, recorded);
    floe_avro_set_bytes(field, floe_span_of_string(path));
}

uint64_t floe_count_field_get(const floe_avro_field *field)
{
    int64_t count = 0;
    floe_avro_get_long(field, &count);
    return (uint64_t)MAX(count, 0);
}
