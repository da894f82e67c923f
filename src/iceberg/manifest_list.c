#include "src/iceberg/manifest_list.h"

#include "src/format/avro/container.h"
#include "src/iceberg/path_field.h"

#include <inttypes.h>

/* A writer ends a block with the record that brings it to so many bytes. */
#define JAVA_BLOCK_BYTES 64000
static const size_t usual_block_bytes[] = {16000, 16384, JAVA_BLOCK_BYTES};
/* Go's counts records instead. */
#define GO_BLOCK_RECORDS 100

struct list {
    floe_avro_field *path;
    floe_avro_field *length;
    floe_avro_field *added_by;
    floe_avro_field *counts[3]; /* of files added, existing and deleted */
    /* For a scan: */
    floe_reference_fn *visit;
    void *data;
    uint64_t entries;
    uint64_t live_files;
    bool lacks_counts;
    /* For a rewrite: */
    const struct floe_rewriter *rewriter;
};

static char *path_of(const struct list *list, GError **error)
{
    int64_t length;
    if (floe_avro_get_long(list->length, &length))
        return floe_path_field_get(list->path, "manifest_path", error);
    floe_fail(error, EBADMSG, "damaged: manifest_length is missing");
    return NULL;
}

static bool scan_entry(void *data, GError **error)
{
    struct list *list = data;
    list->entries++;
    g_autofree char *path = path_of(list, error);
    struct floe_reference manifest = {
        .kind = FLOE_FILE_MANIFEST, .path = path, .size = floe_count_field_get(list->length)};
    for (size_t i = 0; i < G_N_ELEMENTS(list->counts); i++)
        manifest.entries += floe_count_field_get(list->counts[i]);
    floe_avro_get_long(list->added_by, &manifest.added_by);
    list->live_files += manifest.entries - floe_count_field_get(list->counts[2]);
    list->lacks_counts |= manifest.entries == 0 || floe_avro_is_null(list->counts[1]);
    return path && list->visit(list->data, &manifest, error);
}

static bool rewrite_entry(void *data, GError **error)
{
    const struct list *list = data;
    g_autofree char *path = path_of(list, error);
    struct floe_rewritten manifest = {0};
    if (!path || !list->rewriter->describe(list->rewriter->data, path, &manifest, error))
        return false;
    floe_path_field_rewrite(list->path, list->rewriter, path);
    floe_avro_set_long(list->length, (int64_t)manifest.size);
    floe_rewritten_clear(&manifest);
    return true;
}

static bool each_entry(struct floe_span bytes, struct list *list, floe_avro_visit_fn *visit,
                       struct floe_output *output, GError **error)
{
    g_autoptr(floe_avro) avro = floe_avro_open(bytes, error);
    if (!avro)
        return false;
    list->path = floe_avro_select(avro, NULL, 500, "manifest_path");
    list->length = floe_avro_select(avro, NULL, 501, "manifest_length");
    list->added_by = floe_avro_select(avro, NULL, 503, "added_snapshot_id");
    list->counts[0] = floe_avro_select(avro, NULL, 504, "added_files_count");
    list->counts[1] = floe_avro_select(avro, NULL, 505, "existing_files_count");
    list->counts[2] = floe_avro_select(avro, NULL, 506, "deleted_files_count");
    if (!list->path)
        return floe_fail(error, EBADMSG, "damaged: not a manifest list");
    if (output && list->rewriter->compresses)
        floe_avro_deflate_output(avro);
    return floe_avro_each(avro, visit, list, output, error);
}

struct block {
    uint64_t count;
    size_t size; /* without compression */
};

/* Generously, as paths differ in length. */
static size_t record_bytes(struct block block)
{
    return 2 * block.size / MAX(block.count, 1);
}

static bool may_be_full(struct block block)
{
    for (size_t i = 0; i < G_N_ELEMENTS(usual_block_bytes); i++) {
        size_t limit = usual_block_bytes[i];
        if (block.size >= limit && block.size < limit + record_bytes(block))
            return true;
    }
    return block.count <= 1 || block.count == GO_BLOCK_RECORDS;
}

static bool is_from_java(const struct floe_avro_container *avro)
{
    static const char key[] = "iceberg.schema";
    return memmem(avro->header.data, avro->header.size, key, strlen(key));
}

/* Whether the last block was ended by the file's closing, and not because it was full. */
static bool ends_in_unfilled_block(struct floe_span bytes)
{
    struct floe_avro_container avro;
    if (!floe_avro_container_open(&avro, bytes, NULL))
        return false;
    g_autoptr(GByteArray) buffer = g_byte_array_new();
    struct block previous = {0}, last = {0};
    while (avro.rest.size > 0) {
        struct floe_span records;
        previous = last;
        if (!floe_avro_container_next(&avro, buffer, &last.count, &records, NULL))
            return false;
        last.size = records.size;
    }
    if (is_from_java(&avro) && (previous.count == 0 || previous.size >= JAVA_BLOCK_BYTES))
        return last.size < JAVA_BLOCK_BYTES;
    if (previous.count > 0)
        return last.count < previous.count && last.size + record_bytes(previous) < previous.size;
    return !may_be_full(last);
}

/* Nothing records a list's length, so only its snapshot's summary shows a cut between blocks.
 * Summaries can be wrong, and are not held against a list that cannot have been cut. */
static bool check_whole(const struct floe_reference *self, struct floe_span bytes,
                        const struct list *list, GError **error)
{
    if (list->live_files >= self->entries || list->lacks_counts)
        return true;
    if (list->entries > 0 && ends_in_unfilled_block(bytes))
        return true;
    return floe_fail(error, EBADMSG,
                     "damaged: cut short, with manifests for %" PRIu64 " of the %" PRIu64
                     " files in its snapshot's summary",
                     list->live_files, self->entries);
}

bool floe_list_scan(const struct floe_reference *self, struct floe_span bytes,
                    floe_reference_fn *visit, void *data, GError **error)
{
    struct list list = {.visit = visit, .data = data};
    if (!each_entry(bytes, &list, scan_entry, NULL, error))
        return false;
    return check_whole(self, bytes, &list, error);
}

bool floe_list_rewrite(struct floe_span bytes, const struct floe_rewriter *rewriter,
                       struct floe_output *output, GError **error)
{
    return each_entry(bytes, &(struct list){.rewriter = rewriter}, rewrite_entry, output, error);
}
