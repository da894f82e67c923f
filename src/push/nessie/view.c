#include "src/push/nessie/view.h"

#include "src/base/uri.h"
#include "src/catalog/source.h"
#include "src/iceberg/properties.h"
#include "src/push/nessie/layout.h"
#include "src/push/target/overlap_check.h"

/* The catalog has placed the file, so it may be read where it is. */
static json_t *read_view(struct floe_push_source *source, const char *uri, GError **error)
{
    g_autofree char *scope = floe_metadata_scope(uri);
    floe_source_version version = {
        source, .placement = {.aliases = (char *[]){NULL}, .scopes = (char *[]){scope, NULL}}};
    g_auto(floe_original) original = FLOE_ORIGINAL_INIT;
    if (!floe_original_open(&original, &version, &(struct floe_reference){.path = uri}, error))
        return NULL;
    g_autoptr(GBytes) bytes = floe_get_whole(&original.object, FLOE_METADATA_MAX_BYTES, error);
    g_autoptr(json_t) view = bytes ? floe_metadata_json(floe_span_of_bytes(bytes), error) : NULL;
    if (view && floe_json_string(view, "location") && floe_json_string(view, "view-uuid"))
        return g_steal_pointer(&view);
    if (view)
        floe_fail(error, EBADMSG, "damaged or not a view: no view-uuid or location");
    g_prefix_error(error, "%s: ", original.label);
    return NULL;
}

static bool put_once(floe_target *target, const char *uri, struct floe_span text, bool is_committed,
                     uint64_t *bytes, GError **error)
{
    enum floe_mirror_file state;
    if (!floe_mirror_find_file(target, uri, text, is_committed, &state, error))
        return false;
    bool is_held = state == FLOE_MIRROR_FILE_SOUND;
    *bytes = is_held ? 0 : text.size;
    /* Whoever else writes it meanwhile writes the same. */
    return is_held || target->config->is_dry_run ||
           floe_target_put(target, uri, text, FLOE_PUT_REPLACE, error);
}

char *floe_mirror_view(floe_target *target, const char *uri, const char *held, uint64_t *bytes,
                       GError **error)
{
    const struct floe_destination *destination = target->destination;
    g_autoptr(json_t) view = read_view(target->config->source, uri, error);
    if (!view)
        return NULL;
    floe_properties_clean_metadata(view);
    floe_mirror_drop_private(json_object_get(view, "properties"));
    g_autofree char *home = floe_uri_folder(floe_json_string(view, "location"));
    g_autofree char *path = floe_mirror_folder(home, floe_json_string(view, "view-uuid"));
    g_autofree char *name = floe_mirror_metadata_name(uri, view);
    g_autofree char *folder = floe_uri_join(destination->uri, path);
    g_autofree char *location = floe_uri_join(destination->root, path);
    g_autofree char *file = floe_uri_join(folder, name);

    json_object_set_new(view, "location", floe_json_text(location));
    g_autofree char *text = floe_json_format(view);
    g_autofree char *mirrored = floe_uri_join(location, name);
    if (!floe_push_source_check_disjoint(target->config->source, home, destination, folder,
                                         error) ||
        !floe_apart_check(target, uri, NULL, folder, error) ||
        !put_once(target, file, floe_span_of_string(text), g_strcmp0(held, mirrored) == 0, bytes,
                  error))
        return NULL;
    return g_steal_pointer(&mirrored);
}
