#include "src/push/steps/parts.h"

#define PATH_CHUNK_BYTES 16384

struct floe_parts {
    GArray *files; /* struct floe_reference */
    GStringChunk *paths;
    bool is_sorted;
};

floe_parts *floe_parts_new(void)
{
    floe_parts parts = {g_array_new(FALSE, FALSE, sizeof(struct floe_reference)),
                        g_string_chunk_new(PATH_CHUNK_BYTES), true};
    return g_memdup2(&parts, sizeof parts);
}

void floe_parts_free(floe_parts *parts)
{
    g_array_unref(parts->files);
    g_string_chunk_free(parts->paths);
    g_free(parts);
}

bool floe_parts_add(void *data, const struct floe_reference *file, GError **error)
{
    floe_parts *parts = data;
    if (file->kind != FLOE_FILE_PLAIN)
        return true;
    struct floe_reference kept = *file;
    kept.path = g_string_chunk_insert(parts->paths, file->path);
    g_array_append_val(parts->files, kept);
    parts->is_sorted = false;
    return true;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct floe_reference *)a)->path,
                  ((const struct floe_reference *)b)->path);
}

static const struct floe_reference *sorted_files(floe_parts *parts)
{
    if (!parts->is_sorted)
        g_array_sort(parts->files, compare_paths);
    parts->is_sorted = true;
    return (const struct floe_reference *)(void *)parts->files->data;
}

static json_t *describe(const struct floe_reference *files, guint count, uint64_t bytes,
                        bool names_files)
{
    json_t *only = names_files ? json_array() : NULL;
    for (guint i = 0; only && i < count; i++)
        json_array_append_new(only, floe_json_text(files[i].path));
    return json_pack("{so so so* sI sI}", "first", floe_json_text(files[0].path), "last",
                     floe_json_text(files[count - 1].path), "only", only, "files",
                     (json_int_t)count, "bytes", (json_int_t)bytes);
}

void floe_parts_cut(floe_parts *parts, const struct floe_cut *cut, json_t *steps)
{
    const struct floe_reference *files = sorted_files(parts);
    for (guint first = 0, end; first < parts->files->len; first = end) {
        guint limit = MIN(first + FLOE_PART_FILES, parts->files->len);
        uint64_t bytes = files[first].size;
        for (end = first + 1; end < limit && bytes + files[end].size <= cut->part_bytes; end++)
            bytes += files[end].size;
        json_t *part = describe(files + first, end - first, bytes, cut->names_files);
        json_array_append_new(
            steps, floe_push_step_format(FLOE_STEP_COPY, cut->destination, cut->subject, part));
    }
}

GArray *floe_parts_pick(floe_parts *parts, const floe_push_step *step)
{
    g_autoptr(GHashTable) only = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < json_array_size(step->only); i++)
        g_hash_table_add(only, (char *)json_string_value(json_array_get(step->only, i)));
    const struct floe_reference *files = sorted_files(parts);
    GArray *picked = g_array_new(FALSE, FALSE, sizeof *files);
    for (guint i = 0; i < parts->files->len && strcmp(files[i].path, step->last) <= 0; i++) {
        if (strcmp(files[i].path, step->first) >= 0 &&
            (!step->only || g_hash_table_contains(only, files[i].path)))
            g_array_append_val(picked, files[i]);
    }
    return picked;
}
