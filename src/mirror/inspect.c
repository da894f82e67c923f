#include "src/mirror/inspect.h"

#include "src/iceberg/metadata.h"
#include "src/store/uri.h"

struct inspection {
    floe_courier *courier;
    const char *folder;   /* the table's, in the target */
    const char *location; /* the same, as engines see it */
    GHashTable *listed;   /* the set of the ids of the names there */
    GHashTable *scanned;
};

static void note_listed(void *listed, const struct floe_listed_file *file)
{
    if (!file->is_archived)
        floe_object_set_add(listed, floe_object_id_of(file->name));
}

static bool inspect_file(void *data, const struct floe_reference *file, GError **error)
{
    const struct inspection *inspection = data;
    const char *name = floe_uri_below(file->path, inspection->location);
    struct floe_object_id id = floe_object_id_of(name ? name : "");
    if (!g_hash_table_contains(inspection->listed, &id))
        return file->is_optional || floe_fail(error, ENOENT, "%s is gone", file->path);
    bool names_files = file->kind == FLOE_FILE_LIST || file->kind == FLOE_FILE_MANIFEST;
    if (!names_files || !floe_object_set_add(inspection->scanned, id))
        return true;
    g_autofree char *uri = floe_uri_join(inspection->folder, name);
    g_autoptr(GBytes) bytes = floe_courier_get(inspection->courier, uri, error);
    return bytes && floe_file_scan(file, floe_span_of_bytes(bytes), inspect_file, data, error);
}

bool floe_inspect_files(floe_courier *courier, const char *location, GError **error)
{
    const struct floe_destination *destination = courier->destination;
    const char *name = floe_uri_below(location, destination->root);
    if (!name)
        return floe_fail(error, ENOENT, "%s is not in the target", location);
    g_autofree char *uri = floe_uri_join(destination->uri, name);
    g_autoptr(GBytes) bytes = floe_courier_get(courier, uri, error);
    g_autoptr(json_t) json = bytes ? floe_metadata_json(floe_span_of_bytes(bytes), error) : NULL;
    if (!json || json_object_get(json, "view-uuid"))
        return json;
    g_autoptr(floe_metadata) metadata = floe_metadata_parse(floe_span_of_bytes(bytes), error);
    if (!metadata)
        return false;
    g_autofree char *path = g_strndup(name, strcspn(name, "/"));
    g_autofree char *folder = floe_uri_join(destination->uri, path);
    g_autoptr(GHashTable) listed = floe_object_set_new();
    g_autoptr(GHashTable) scanned = floe_object_set_new();
    struct inspection inspection = {.courier = courier,
                                    .folder = folder,
                                    .location = metadata->location,
                                    .listed = listed,
                                    .scanned = scanned};
    return floe_courier_walk(courier, folder, note_listed, listed, error) &&
           floe_metadata_scan(metadata, inspect_file, &inspection, error);
}
