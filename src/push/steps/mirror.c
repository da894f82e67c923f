#include "src/push/steps/mirror.h"

#include "src/iceberg/pathmap.h"
#include "src/push/nessie/mirror.h"
#include "src/push/steps/parts.h"
#include "src/push/table_push.h"
#include "src/push/target/copy_files.h"

#define FOLDER_THREADS 16

struct planned_version {
    struct floe_catalog_entry entry;
    json_t *subject;
};

/* The pending versions that share one folder of the target, and so their files. */
struct folder {
    char *path;
    GArray *versions; /* struct version, oldest first */
    json_t *copies;
    GError *error;
};

struct backlog {
    floe_target *target;
    uint64_t part_bytes;
    GPtrArray *folders;
    GHashTable *by_path;
};

static void version_clear(void *data)
{
    struct planned_version *planned = data;
    floe_catalog_entry_clear(&planned->entry);
    json_decref(planned->subject);
}

static void folder_free(void *data)
{
    struct folder *folder = data;
    g_free(folder->path);
    g_array_unref(folder->versions);
    json_decref(folder->copies);
    g_clear_error(&folder->error);
    g_free(folder);
}

static struct folder *folder_at(const struct backlog *backlog, const char *path)
{
    struct folder *folder = g_hash_table_lookup(backlog->by_path, path);
    if (folder)
        return folder;
    folder = g_new(struct folder, 1);
    *folder =
        (struct folder){g_strdup(path), g_array_new(FALSE, FALSE, sizeof(struct planned_version)),
                        json_array(), NULL};
    g_array_set_clear_func(folder->versions, version_clear);
    g_ptr_array_add(backlog->folders, folder);
    g_hash_table_insert(backlog->by_path, folder->path, folder);
    return folder;
}

static bool note_version(void *data, const struct floe_mirror_version *seen, GError **error)
{
    struct planned_version planned = {floe_catalog_entry_copy(seen->version->entry),
                                      json_pack("{sososo}", "table", floe_json_text(seen->folder),
                                                "commit", floe_json_text(seen->commit), "key",
                                                json_deep_copy(seen->key))};
    g_array_append_val(folder_at(data, seen->folder)->versions, planned);
    return true;
}

/* What the target lacks of one version. */
struct lack {
    floe_target_table *table;
    floe_parts *parts;
    GPtrArray *names;
    GArray *sizes; /* uint64_t */
};

static bool note_file(void *data, const struct floe_reference *file, GError **error)
{
    const struct lack *lack = data;
    g_ptr_array_add(lack->names, floe_pathmap_name(lack->table->claim.prefixes, file->path));
    g_array_append_val(lack->sizes, file->size);
    return floe_parts_add(lack->parts, file, error);
}

/* The target table is then told that it has those files, so that no other version reads or plans
 * them. */
static bool plan_version(const struct backlog *backlog, struct folder *folder,
                         const struct planned_version *planned, floe_target_table **table,
                         GError **error)
{
    floe_target *target = backlog->target;
    g_autoptr(floe_source_version) version = floe_table_push_load(target, &planned->entry, error);
    if (!version || !floe_table_push_open(target, folder->path, version, table, error))
        return false;
    g_autoptr(floe_parts) parts = floe_parts_new();
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GArray) sizes = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    if (!floe_copy_files_list_missing(*table, version, note_file,
                                      &(struct lack){*table, parts, names, sizes}, error))
        return false;
    floe_parts_cut(parts,
                   &(struct floe_cut){target->destination, planned->subject, backlog->part_bytes,
                                      .names_files = json_array_size(folder->copies) > 0},
                   folder->copies);
    for (guint i = 0; i < names->len; i++)
        floe_target_table_note(*table, names->pdata[i], g_array_index(sizes, uint64_t, i));
    return true;
}

/* The newest version goes first, since it reaches most of what the others do. */
static bool plan_folder(void *data, size_t index, GError **error)
{
    const struct backlog *backlog = data;
    struct folder *folder = backlog->folders->pdata[index];
    g_autoptr(floe_target_table) table = NULL;
    for (guint i = folder->versions->len; i-- > 0 && !folder->error;) {
        const struct planned_version *planned =
            &g_array_index(folder->versions, struct planned_version, i);
        if (!plan_version(backlog, folder, planned, &table, &folder->error) &&
            folder->error->code == ENOENT)
            g_clear_error(&folder->error);
    }
    g_prefix_error(&folder->error, "%s: ", folder->path);
    return true;
}

static bool plan_folders(struct backlog *backlog, json_t *copies, GError **error)
{
    floe_pool *threads = floe_pool_new("tables", FOLDER_THREADS, NULL);
    floe_parallel_for(threads, FOLDER_THREADS, backlog->folders->len, plan_folder, backlog, NULL);
    floe_pool_free(threads);
    const GError *failure = NULL;
    for (guint i = 0; i < backlog->folders->len; i++) {
        const struct folder *folder = backlog->folders->pdata[i];
        json_array_extend(copies, folder->copies);
        failure = failure ? failure : folder->error;
    }
    return !failure || floe_fail_with(error, failure);
}

bool floe_steps_plan_mirror(floe_target *target, uint64_t part_bytes, json_t *copies,
                            json_t **subject, GError **error)
{
    g_autoptr(floe_mirror) mirror = floe_mirror_new(target, error);
    g_autoptr(json_t) heads = mirror ? floe_mirror_heads(mirror, error) : NULL;
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(folder_free);
    g_autoptr(GHashTable) by_path = g_hash_table_new(g_str_hash, g_str_equal);
    struct backlog backlog = {target, part_bytes, folders, by_path};
    if (!heads || !floe_mirror_list_missing(mirror, heads, note_version, &backlog, error))
        return false;
    /* Drops, namespaces and references bring no version, and only a dry run shows them. Left to
     * find the heads itself, it also fails if there are none. */
    const json_t *given = json_array_size(heads) > 0 ? heads : NULL;
    g_autoptr(json_t) summary =
        folders->len > 0 ? NULL : floe_mirror_run(mirror, given, NULL, NULL);
    if (!summary || json_is_true(json_object_get(summary, "changed")))
        *subject = json_pack("{sO}", "heads", heads);
    const char *failure = floe_json_string(summary, "error");
    return failure ? floe_fail(error, EIO, "%s", failure) : plan_folders(&backlog, copies, error);
}
