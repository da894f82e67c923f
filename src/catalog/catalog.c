#include "src/catalog/catalog.h"

#include "src/base/uri.h"
#include "src/catalog/auth.h"
#include "src/catalog/backend.h"
#include "src/catalog/source.h"
#include "src/iceberg/pathmap.h"

#define MAX_PASSED_OVER 1000000

struct floe_catalog_entry floe_catalog_entry_copy(const struct floe_catalog_entry *entry)
{
    return (struct floe_catalog_entry){g_strdup(entry->path),
                                       g_strdup(entry->group),
                                       g_strdup(entry->metadata_uri),
                                       g_strdup(entry->stamp),
                                       entry->overrides,
                                       entry->error ? g_error_copy(entry->error) : NULL};
}

bool floe_catalog_entry_equal(const struct floe_catalog_entry *a,
                              const struct floe_catalog_entry *b)
{
    return g_strcmp0(a->metadata_uri, b->metadata_uri) == 0 && g_strcmp0(a->stamp, b->stamp) == 0 &&
           memcmp(&a->overrides, &b->overrides, sizeof a->overrides) == 0;
}

void floe_catalog_entry_clear(struct floe_catalog_entry *entry)
{
    g_free(entry->path);
    g_free(entry->group);
    g_free(entry->metadata_uri);
    g_free(entry->stamp);
    g_clear_error(&entry->error);
}

static void entry_free(void *entry)
{
    floe_catalog_entry_clear(entry);
    g_free(entry);
}

floe_listing *floe_listing_new(void)
{
    floe_listing *listing = g_new0(floe_listing, 1);
    listing->entries = g_ptr_array_new_with_free_func(entry_free);
    listing->groups = g_ptr_array_new_with_free_func(g_free);
    listing->passed_over = g_ptr_array_new_with_free_func(g_free);
    return listing;
}

void floe_listing_free(floe_listing *listing)
{
    g_ptr_array_unref(listing->entries);
    g_ptr_array_unref(listing->groups);
    g_ptr_array_unref(listing->passed_over);
    g_clear_error(&listing->gap);
    g_free(listing);
}

struct floe_catalog_entry *floe_listing_add(floe_listing *listing, const char *path)
{
    struct floe_catalog_entry *entry = g_new0(struct floe_catalog_entry, 1);
    entry->path = g_strdup(path);
    entry->overrides = FLOE_NO_OVERRIDES;
    g_ptr_array_add(listing->entries, entry);
    return entry;
}

void floe_listing_pass_over(floe_listing *listing, const char *path)
{
    if (listing->passed_over->len < MAX_PASSED_OVER)
        g_ptr_array_add(listing->passed_over, g_strdup(path));
}

char *floe_listing_unmatched(const floe_listing *listing, const struct floe_filter *filter)
{
    if (listing->gap || !*filter->include)
        return NULL;
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    g_ptr_array_extend(paths, listing->passed_over, NULL, NULL);
    for (guint i = 0; i < listing->entries->len; i++)
        g_ptr_array_add(paths, ((struct floe_catalog_entry *)listing->entries->pdata[i])->path);
    return floe_filter_unmatched(filter, paths);
}

char *floe_catalog_path(const char *folder, const char *name)
{
    g_autofree char *segment = floe_pathmap_segment(name);
    return *folder ? floe_uri_join(folder, segment) : g_steal_pointer(&segment);
}

/* One metadata file is a catalog that never changes. */
struct single {
    struct floe_catalog catalog;
    const char *uri;
};

static floe_listing *list_single(struct floe_catalog *catalog, GError **error)
{
    floe_listing *listing = floe_listing_new();
    struct floe_catalog_entry *entry = floe_listing_add(listing, "");
    entry->metadata_uri = g_strdup(((struct single *)catalog)->uri);
    return listing;
}

static void free_single(struct floe_catalog *catalog)
{
    g_free(catalog);
}

static struct floe_catalog *single_catalog_new(const struct floe_catalog_config *config)
{
    struct single *single = g_new(struct single, 1);
    *single = (struct single){{.list = list_single, .free = free_single}, config->source};
    return &single->catalog;
}

typedef struct floe_catalog *make_fn(const struct floe_catalog_config *config);

static make_fn *const kinds[FLOE_SOURCE_SQL + 1] = {
    [FLOE_SOURCE_FOLDER] = floe_folder_catalog_new, [FLOE_SOURCE_FILE] = single_catalog_new,
    [FLOE_SOURCE_REST] = floe_rest_catalog_new,     [FLOE_SOURCE_GLUE] = floe_glue_catalog_new,
    [FLOE_SOURCE_NESSIE] = floe_nessie_catalog_new, [FLOE_SOURCE_SQL] = floe_sql_catalog_new,
};

struct floe_catalog *floe_catalog_new(const struct floe_catalog_config *config)
{
    return kinds[floe_source_kind(config->source)](config);
}

void floe_catalog_list_settings(GPtrArray *names)
{
    const char *const *lists[] = {floe_auth_settings, floe_rest_settings, floe_glue_settings,
                                  floe_sql_settings};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        for (const char *const *name = lists[i]; *name; name++)
            g_ptr_array_add(names, (char *)*name);
    }
}
