#include "src/push/primary.h"

#include "src/catalog/place.h"
#include "src/catalog/source.h"
#include "src/iceberg/pin.h"
#include "src/store/overlap.h"

struct primary {
    struct floe_push_source source;
    struct floe_catalog_config config;
    struct floe_catalog *catalog;
    char *scope;
    struct floe_locator locator;
};

static floe_listing *list(struct floe_push_source *source, GError **error)
{
    struct primary *primary = (struct primary *)source;
    return primary->catalog->list(primary->catalog, error);
}

static floe_metadata *read_metadata(floe_stores *stores, const char *uri, GError **error)
{
    g_auto(floe_store_object) object = {.stores = stores, .uri = uri};
    g_autoptr(GBytes) bytes = floe_stores_check(stores, uri, error)
                                  ? floe_get_whole(&object, FLOE_METADATA_MAX_BYTES, error)
                                  : NULL;
    floe_metadata *metadata = bytes ? floe_metadata_parse(floe_span_of_bytes(bytes), error) : NULL;
    if (!metadata)
        g_prefix_error(error, "%s: ", uri);
    return metadata;
}

static bool load(floe_source_version *version, GError **error)
{
    const struct primary *primary = (struct primary *)version->source;
    g_autofree char *uri = floe_locator_remap(&primary->locator, version->entry->metadata_uri);
    struct floe_pin pin = {.overrides = version->entry->overrides,
                           .at = primary->catalog->handles_at ? "" : primary->config.at.text};
    version->metadata = read_metadata(primary->source.stores, uri, error);
    if (!version->metadata || !floe_metadata_pin(version->metadata, &pin, error))
        return false;
    floe_place_table(&version->placement, &primary->locator, uri, version->metadata);
    version->uri = g_steal_pointer(&uri);
    return true;
}

static bool open_original(const floe_source_version *version, const struct floe_reference *file,
                          floe_original *original, GError **error)
{
    const struct primary *primary = (struct primary *)version->source;
    original->uri = floe_locator_resolve(&primary->locator, &version->placement, file->path, error);
    original->label = g_strdup(original->uri);
    return original->uri && floe_stores_check(primary->source.stores, original->uri, error);
}

static json_t *sample(struct floe_push_source *source, const char *folder, GError **error)
{
    return floe_store_sample(source->stores, folder, error);
}

static void refresh(struct floe_push_source *source)
{
    struct primary *primary = (struct primary *)source;
    if (primary->catalog->refresh)
        primary->catalog->refresh(primary->catalog);
}

static void interrupt(struct floe_push_source *source)
{
    floe_stores_cancel(source->stores);
}

static void primary_free(struct floe_push_source *source)
{
    struct primary *primary = (struct primary *)source;
    interrupt(source);
    primary->catalog->free(primary->catalog);
    floe_stores_free(source->stores);
    g_free(source->name);
    g_free(primary->scope);
    g_free(primary);
}

struct floe_push_source *floe_primary_new(const struct floe_catalog_config *config,
                                          const struct floe_remap *remaps, size_t remap_count)
{
    struct primary *primary = g_new(struct primary, 1);
    primary->config = *config;
    primary->config.stores = floe_stores_new(config->settings, config->timeout_ms);
    primary->catalog = floe_catalog_new(&primary->config);
    primary->scope = floe_place_scope(config);
    primary->locator = (struct floe_locator){primary->scope, remaps, remap_count};
    bool is_catalog = floe_source_kind(config->source) > FLOE_SOURCE_FILE;
    primary->source = (struct floe_push_source){
        list,
        load,
        open_original,
        refresh,
        interrupt,
        primary_free,
        sample,
        .stores = primary->config.stores,
        .config = &primary->config,
        .scope = is_catalog ? NULL : primary->scope,
        .name = floe_source_table_name(config->source),
    };
    return &primary->source;
}
