#include "src/iceberg/vectors.h"

#include "src/format/puffin.h"
#include "src/iceberg/metadata.h"

/* A vector is its length, these bytes, the bitmap, and a checksum. */
#define VECTOR_MAGIC "\xd1\xd3\x39\x64"
#define CHECKSUM_BYTES 4

/* Some writers leave the Puffin wrapper out. Such a file holds no path. */
static bool is_bare_vectors(struct floe_span rest)
{
    do {
        uint32_t length;
        struct floe_span part;
        if (!floe_span_take(&rest, sizeof length, &part))
            return false;
        memcpy(&length, part.data, sizeof length);
        if (!floe_span_take(&rest, (uint64_t)GUINT32_FROM_BE(length) + CHECKSUM_BYTES, &part) ||
            !floe_span_starts_with(part, VECTOR_MAGIC))
            return false;
    } while (rest.size > 0);
    return true;
}

bool floe_vectors_rewrite(struct floe_span bytes, const struct floe_rewriter *rewriter,
                          struct floe_output *output, GError **error)
{
    if (!floe_puffin_has_magic(bytes) && is_bare_vectors(bytes))
        return floe_output_write(output, bytes, error);

    struct floe_span body;
    g_autoptr(json_t) footer = floe_puffin_read(bytes, &body, error);
    if (!footer)
        return false;
    const json_t *blobs = json_object_get(footer, "blobs");
    for (size_t i = 0; i < json_array_size(blobs); i++) {
        json_t *properties = json_object_get(json_array_get(blobs, i), "properties");
        if (!floe_json_rewrite_path(json_object_get(properties, "referenced-data-file"), rewriter,
                                    error))
            return false;
    }
    return floe_puffin_write(body, footer, output, error);
}
