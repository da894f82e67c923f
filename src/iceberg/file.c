#include "src/iceberg/file.h"

#include "src/iceberg/deletes.h"
#include "src/iceberg/manifest.h"
#include "src/iceberg/manifest_list.h"
#include "src/iceberg/metadata.h"
#include "src/iceberg/pathmap.h"
#include "src/iceberg/vectors.h"
#include "src/store/uri.h"

#include <inttypes.h>

void floe_rewritten_clear(struct floe_rewritten *rewritten)
{
    g_free(rewritten->first_path);
    g_free(rewritten->last_path);
}

char *floe_rewriter_path(const struct floe_rewriter *rewriter, const char *recorded)
{
    g_autofree char *name = floe_pathmap_name(rewriter->prefixes, recorded);
    return floe_uri_join(rewriter->location, name);
}

static bool check_readable(struct floe_span bytes, GError **error)
{
    return !floe_span_starts_with(bytes, "AGS1") ||
           floe_fail(error, ENOTSUP, "it is encrypted, so its paths cannot be rewritten");
}

bool floe_file_check_whole(const struct floe_reference *self, struct floe_span bytes,
                           uint64_t entries, GError **error)
{
    return bytes.size >= self->size || entries >= self->entries ||
           floe_fail(error, EBADMSG,
                     "damaged: cut short, with %" PRIu64 " of its %" PRIu64 " entries", entries,
                     self->entries);
}

/* Delete files name no live files; a rewrite that goes nowhere proves them sound. */
static bool try_rewrite(const struct floe_reference *self, struct floe_span bytes, GError **error)
{
    struct floe_rewriter rewriter = {.prefixes = (char *[]){NULL}, .location = ""};
    struct floe_output nowhere = floe_output_to_nowhere();
    struct floe_rewritten result = {0};
    bool sound = floe_file_rewrite(self->kind, bytes, &rewriter, &nowhere, &result, error) &&
                 (self->kind != FLOE_FILE_AVRO_DELETES ||
                  floe_file_check_whole(self, bytes, result.rows, error));
    floe_rewritten_clear(&result);
    return sound;
}

bool floe_file_scan(const struct floe_reference *self, struct floe_span bytes,
                    floe_reference_fn *visit, void *data, GError **error)
{
    if (!check_readable(bytes, error))
        return false;
    if (self->kind == FLOE_FILE_LIST)
        return floe_list_scan(self, bytes, visit, data, error);
    if (self->kind == FLOE_FILE_MANIFEST)
        return floe_manifest_scan(self, bytes, visit, data, error);
    return try_rewrite(self, bytes, error);
}

static bool rewrite(enum floe_file_kind kind, struct floe_span bytes,
                    const struct floe_rewriter *rewriter, struct floe_output *output,
                    struct floe_rewritten *result, GError **error)
{
    switch (kind) {
    case FLOE_FILE_METADATA:
        return floe_metadata_rewrite(bytes, rewriter, output, error);
    case FLOE_FILE_LIST:
        return floe_list_rewrite(bytes, rewriter, output, error);
    case FLOE_FILE_MANIFEST:
        return floe_manifest_rewrite(bytes, rewriter, output, error);
    case FLOE_FILE_PARQUET_DELETES:
    case FLOE_FILE_AVRO_DELETES:
        return floe_deletes_rewrite(kind, bytes, rewriter, output, result, error);
    case FLOE_FILE_VECTORS:
        return floe_vectors_rewrite(bytes, rewriter, output, error);
    case FLOE_FILE_PLAIN:
        break;
    }
    return floe_fail(error, EINVAL, "a file of this kind is never rewritten");
}

bool floe_file_rewrite(enum floe_file_kind kind, struct floe_span bytes,
                       const struct floe_rewriter *rewriter, struct floe_output *output,
                       struct floe_rewritten *result, GError **error)
{
    if (!check_readable(bytes, error) || !rewrite(kind, bytes, rewriter, output, result, error))
        return false;
    result->size = output->size;
    return true;
}
