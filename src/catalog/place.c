#include "src/catalog/place.h"

#include "src/base/uri.h"
#include "src/catalog/source.h"

/* For a catalog, the user may name a local warehouse, in which any table may have files. */
char *floe_place_scope(const struct floe_catalog_config *config)
{
    char *scope = floe_source_scope(config->source);
    const char *warehouse = g_hash_table_lookup(config->settings, "warehouse");
    return scope || !warehouse || !*warehouse ? scope : floe_uri_folder(warehouse);
}

void floe_place_table(struct floe_placement *placement, const struct floe_locator *locator,
                      const char *uri, const floe_metadata *metadata)
{
    g_autofree char *home =
        floe_locator_find_home(uri, metadata->location, metadata->metadata_folder);
    g_autofree char *scope = floe_metadata_scope(uri);
    /* If the metadata says that it is where it was found, it has not been moved, even
     * though the table's location is elsewhere. */
    g_autofree char *folder = floe_uri_parent(uri);
    const char *list = floe_metadata_current_list(metadata);
    g_autofree char *recorded = list ? floe_uri_canonical(list) : NULL;
    bool is_in_place = recorded && floe_uri_below(recorded, folder);
    floe_placement_learn(placement, locator, is_in_place ? home : metadata->location, home);
    floe_placement_add_scope(placement, scope);
}
