#include "src/push/source.h"

#include "src/base/fd.h"
#include "src/store/overlap.h"

floe_edition *floe_edition_load(struct floe_origin *origin, const struct floe_catalog_entry *entry,
                                GError **error)
{
    if (entry->error) {
        floe_fail_with(error, entry->error);
        return NULL;
    }
    g_autoptr(floe_edition) edition = g_new(floe_edition, 1);
    *edition = (floe_edition){.origin = origin, .entry = entry};
    return origin->load(edition, error) ? g_steal_pointer(&edition) : NULL;
}

void floe_edition_free(floe_edition *edition)
{
    g_clear_pointer(&edition->metadata, floe_metadata_free);
    floe_placement_clear(&edition->placement);
    g_free(edition->uri);
    g_free(edition);
}

bool floe_original_open(floe_original *original, const floe_edition *edition,
                        const struct floe_reference *file, GError **error)
{
    if (!edition->origin->open(edition, file, original, error)) {
        g_prefix_error(error, "%s: ", file->path);
        return false;
    }
    original->file = file;
    original->object = (struct floe_sighting){
        .stores = edition->origin->stores, .uri = original->uri, .size = file->size};
    return true;
}

const char *floe_original_tag(const floe_original *original)
{
    return original->fd >= 0 ? original->primary_tag : original->object.tag;
}

void floe_original_clear(floe_original *original)
{
    floe_sighting_clear(&original->object);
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

bool floe_origin_check_apart(const struct floe_origin *origin, const char *source,
                             const struct floe_destination *destination, const char *folder,
                             GError **error)
{
    if (!origin->config || !source)
        return true;
    const char *servers = floe_store_servers(origin->config->settings, source);
    return !floe_destination_overlaps(destination, folder, servers, source) ||
           floe_fail(error, EINVAL,
                     "%s overlaps the source %s, which is only read; choose another target", folder,
                     source);
}
