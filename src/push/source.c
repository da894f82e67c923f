#include "src/push/source.h"

#include "src/base/fd.h"
#include "src/store/overlap.h"

floe_source_version *floe_source_version_load(struct floe_push_source *source,
                                              const struct floe_catalog_entry *entry,
                                              GError **error)
{
    if (entry->error) {
        floe_fail_with(error, entry->error);
        return NULL;
    }
    g_autoptr(floe_source_version) version = g_new(floe_source_version, 1);
    *version = (floe_source_version){.source = source, .entry = entry};
    return source->load(version, error) ? g_steal_pointer(&version) : NULL;
}

void floe_source_version_free(floe_source_version *version)
{
    g_clear_pointer(&version->metadata, floe_metadata_free);
    floe_placement_clear(&version->placement);
    g_free(version->uri);
    g_free(version);
}

bool floe_original_open(floe_original *original, const floe_source_version *version,
                        const struct floe_reference *file, GError **error)
{
    if (!version->source->open(version, file, original, error)) {
        g_prefix_error(error, "%s: ", file->path);
        return false;
    }
    original->file = file;
    original->object = (struct floe_store_object){
        .stores = version->source->stores, .uri = original->uri, .size = file->size};
    return true;
}

const char *floe_original_tag(const floe_original *original)
{
    return original->fd >= 0 ? original->primary_tag : original->object.tag;
}

void floe_original_clear(floe_original *original)
{
    floe_store_object_clear(&original->object);
    g_free(original->uri);
    g_free(original->primary_tag);
    g_free(original->label);
    floe_fd_close(&original->fd);
}

bool floe_destination_overlaps(const struct floe_destination *destination, const char *folder,
                               const char *servers, const char *other)
{
    return floe_store_overlaps(floe_store_servers(destination->settings, folder), folder, servers,
                               other);
}

bool floe_push_source_check_disjoint(const struct floe_push_source *source,
                                     const char *source_folder,
                                     const struct floe_destination *destination, const char *folder,
                                     GError **error)
{
    if (!source->config || !source_folder)
        return true;
    const char *servers = floe_store_servers(source->config->settings, source_folder);
    return !floe_destination_overlaps(destination, folder, servers, source_folder) ||
           floe_fail(error, EINVAL,
                     "%s overlaps the source %s, which is only read; choose another target", folder,
                     source_folder);
}
