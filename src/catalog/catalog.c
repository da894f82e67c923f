#include "src/catalog/catalog.h"

#include "src/catalog/folder.h"
#include "src/catalog/version_names.h"
#include "src/iceberg/pathmap.h"
#include "src/store/uri.h"

static void entry_free(void *data)
{
    struct floe_catalog_entry *entry = data;
    g_free(entry->path);
    g_free(entry->metadata_uri);
    g_free(entry->stamp);
    g_clear_error(&entry->error);
    g_free(entry);
}

floe_listing *floe_listing_new(void)
{
    floe_listing *listing = g_new0(floe_listing, 1);
    listing->entries = g_ptr_array_new_with_free_func(entry_free);
    return listing;
}

void floe_listing_free(floe_listing *listing)
{
    g_ptr_array_unref(listing->entries);
    g_clear_error(&listing->gap);
    g_free(listing);
}

struct floe_catalog_entry *floe_listing_add(floe_listing *listing, const char *path)
{
    struct floe_catalog_entry *entry = g_new0(struct floe_catalog_entry, 1);
    entry->path = g_strdup(path);
    entry->sequence = -1;
    g_ptr_array_add(listing->entries, entry);
    return entry;
}

char *floe_source_normalise(const char *source)
{
    g_autofree char *uri = floe_uri_canonical(source);
    if (floe_uri_scheme_length(uri) > 0)
        return floe_uri_folder(uri);
    /* Not realpath: the primary may be gone. */
    return g_canonicalize_filename(uri, NULL);
}

char *floe_source_scope(const char *source)
{
    if (!floe_is_metadata_name(source))
        return floe_uri_folder(source);
    g_autofree char *folder = floe_uri_parent(source);
    return g_str_equal(floe_uri_name(folder), FLOE_METADATA_FOLDER) ? floe_uri_parent(folder)
                                                                    : g_steal_pointer(&folder);
}

char *floe_source_table_name(const char *source)
{
    g_autofree char *scope = floe_source_scope(source);
    return g_strdup(floe_uri_name(scope));
}

/* One metadata file is a catalog that never changes. */
struct single {
    struct floe_catalog catalog;
    char *uri;
};

static floe_listing *list_single(struct floe_catalog *catalog, GError **error)
{
    floe_listing *listing = floe_listing_new();
    struct floe_catalog_entry *entry = floe_listing_add(listing, "");
    entry->metadata_uri = g_strdup(((struct single *)catalog)->uri);
    entry->stamp = g_strdup("");
    return listing;
}

static void free_single(struct floe_catalog *catalog)
{
    g_free(((struct single *)catalog)->uri);
    g_free(catalog);
}

struct floe_catalog *floe_catalog_new(const char *source, floe_stores *stores)
{
    if (!floe_is_metadata_name(source))
        return floe_folder_catalog_new(source, stores);
    struct single *single = g_new(struct single, 1);
    *single = (struct single){{list_single, free_single}, g_strdup(source)};
    return &single->catalog;
}
