#include "src/iceberg/file.h"

#include "src/base/uri.h"
#include "src/format/avro/container.h"
#include "src/format/parquet/format.h"
#include "src/format/puffin.h"
#include "src/iceberg/deletes.h"
#include "src/iceberg/manifest.h"
#include "src/iceberg/metadata.h"
#include "src/iceberg/pathmap.h"

#include <inttypes.h>

/* Of one manifest or manifest list. */
#define MAX_ENTRIES (1 << 24)

/* Deletion vectors. Only a Puffin file's footer names data files, so it alone is
 * replaced, and the offsets that manifests record still hold. */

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

static bool rewrite_vectors(struct floe_span bytes, const struct floe_rewriter *rewriter,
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

void floe_rewritten_clear(struct floe_rewritten *rewritten)
{
    g_free(rewritten->first_path);
    g_free(rewritten->last_path);
}

char *floe_rewriter_path(const struct floe_rewriter *rewriter, const char *recorded)
{
    const char *other = rewriter->rename ? rewriter->rename(rewriter->data, recorded) : NULL;
    if (other)
        return floe_uri_join(rewriter->location, other);
    g_autofree char *name = floe_pathmap_name(rewriter->prefixes, recorded);
    return floe_uri_join(rewriter->location, name);
}

bool floe_file_check_size(enum floe_file_kind kind, uint64_t size, GError **error)
{
    uint64_t limit = kind == FLOE_FILE_METADATA ? FLOE_METADATA_MAX_BYTES : FLOE_FILE_MAX_BYTES;
    return kind == FLOE_FILE_PLAIN || size <= limit ||
           floe_fail(error, EFBIG, "it is over the limit of %" PRIu64 " GiB", limit >> 30);
}

/* Avro's blocks state their counts, so too many records are refused before any is read. */
static bool check_count(enum floe_file_kind kind, struct floe_span bytes, GError **error)
{
    int limit = kind == FLOE_FILE_AVRO_DELETES ? FLOE_PARQUET_MAX_DELETE_ROWS : MAX_ENTRIES;
    struct floe_avro_container avro;
    return !floe_avro_container_open(&avro, bytes, NULL) ||
           floe_avro_container_count(&avro) <= (uint64_t)limit ||
           floe_fail(error, EFBIG, "it is over the limit of %d records", limit);
}

static bool check_readable(enum floe_file_kind kind, struct floe_span bytes, GError **error)
{
    if (floe_span_starts_with(bytes, "AGS1"))
        return floe_fail(error, ENOTSUP, "it is encrypted, so its paths cannot be rewritten");
    /* Deletion vectors may come with no footer, so no parser would miss theirs. */
    if (kind == FLOE_FILE_VECTORS &&
        !(floe_file_check_head(bytes, error) && floe_file_check_tail(bytes, error)))
        return false;
    return floe_file_check_size(kind, bytes.size, error) && check_count(kind, bytes, error);
}

bool floe_file_check_whole(const struct floe_reference *self, struct floe_span bytes,
                           uint64_t entries, GError **error)
{
    if (bytes.size >= self->size)
        return true;
    if (entries < self->entries)
        return floe_fail(error, EBADMSG,
                         "damaged: cut short, with %" PRIu64 " of its %" PRIu64 " entries", entries,
                         self->entries);
    /* A list of format v1 need not give counts. */
    return entries > 0 || floe_fail(error, EBADMSG, "damaged: cut short after its header");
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
    if (!check_readable(self->kind, bytes, error))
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
        return rewrite_vectors(bytes, rewriter, output, error);
    case FLOE_FILE_PLAIN:
        break;
    }
    return floe_fail(error, EINVAL, "a file of this kind is never rewritten");
}

bool floe_file_rewrite(enum floe_file_kind kind, struct floe_span bytes,
                       const struct floe_rewriter *rewriter, struct floe_output *output,
                       struct floe_rewritten *result, GError **error)
{
    if (!check_readable(kind, bytes, error) ||
        !rewrite(kind, bytes, rewriter, output, result, error))
        return false;
    result->size = output->size;
    return true;
}
