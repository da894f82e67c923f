#include "src/mirror/freight.h"

#include "base/log.h"
#include "src/catalog/api_walk.h"
#include "src/catalog/nessie_commit.h"
#include "src/iceberg/pathmap.h"
#include "src/iceberg/pin.h"
#include "src/mirror/layout.h"
#include "src/mirror/view.h"
#include "src/push/delivery.h"
#include "src/push/settle.h"
#include "src/push/ship.h"
#include "src/store/uri.h"

#define TABLE_THREADS 16
/* An open depot spares a listing of its folder, and holds some 80 bytes for each file there. */
#define MAX_IDLE_DEPOTS 64

struct floe_freight {
    floe_courier *courier;
    struct floe_filter filter;
    floe_pool *threads;
    pthread_mutex_t lock; /* guards the rest */
    GQueue idle_depots;   /* the last used first */
    GHashTable *noted;    /* the files that a dry run has counted, and the tables warned of */
};

floe_freight *floe_freight_new(floe_courier *courier)
{
    floe_freight freight = {courier,
                            courier->config->filter,
                            floe_pool_new("tables", TABLE_THREADS, NULL),
                            PTHREAD_MUTEX_INITIALIZER,
                            G_QUEUE_INIT,
                            floe_object_set_new()};
    /* References share commits, so a glob cannot choose by reference. */
    freight.filter.has_ref_folders = false;
    return g_memdup2(&freight, sizeof freight);
}

void floe_freight_free(floe_freight *freight)
{
    floe_pool_free(freight->threads);
    g_queue_clear_full(&freight->idle_depots, (GDestroyNotify)floe_depot_free);
    g_hash_table_unref(freight->noted);
    g_free(freight);
}

static bool is_news(floe_freight *freight, const char *folder, const char *name)
{
    g_autofree char *path = floe_uri_join(folder, name);
    FLOE_LOCK(&freight->lock);
    return floe_object_set_add(freight->noted, floe_object_id_of(path));
}

static floe_depot *take_depot(floe_freight *freight, const char *path)
{
    g_autofree char *folder = floe_uri_join(freight->courier->destination->uri, path);
    FLOE_LOCK(&freight->lock);
    for (GList *link = freight->idle_depots.head; link; link = link->next) {
        floe_depot *depot = link->data;
        if (g_str_equal(depot->folder, folder)) {
            g_queue_delete_link(&freight->idle_depots, link);
            return depot;
        }
    }
    return NULL;
}

static void return_depot(floe_freight *freight, floe_depot *depot)
{
    FLOE_LOCK(&freight->lock);
    g_queue_push_head(&freight->idle_depots, depot);
    if (freight->idle_depots.length > MAX_IDLE_DEPOTS)
        floe_depot_free(g_queue_pop_tail(&freight->idle_depots));
}

/* One table version on its way. */
struct shipment {
    floe_freight *freight;
    const struct floe_visitor *visitor;
    struct floe_parcel *parcel;
    const struct floe_catalog_entry *entry;
    floe_depot *depot;
    bool leaves_history;
    bool has_history; /* as last loaded */
    char *location;   /* of its metadata file in the mirror */
};

static void count(const struct shipment *shipment, const char *name, uint64_t size)
{
    if (!is_news(shipment->freight, shipment->depot->folder, name))
        return;
    shipment->parcel->files++;
    shipment->parcel->bytes += size;
}

/* The depot is told that it has the file, so that the next version does not read it again. */
static bool count_file(void *data, const struct floe_reference *file, GError **error)
{
    const struct shipment *shipment = data;
    g_autofree char *name = floe_pathmap_name(shipment->depot->claim.prefixes, file->path);
    count(shipment, name, file->size);
    floe_depot_note(shipment->depot, name, file->size);
    return true;
}

static bool holds(floe_depot *depot, const char *name, struct floe_span bytes)
{
    return floe_depot_holds(depot, name) && floe_depot_vouches(depot, name, bytes);
}

/* The journal vouches for a file before it is written, so it cannot tell whose is there. */
static bool check_held(floe_depot *depot, const char *name, struct floe_span bytes, GError **error)
{
    g_autofree char *uri = floe_uri_join(depot->folder, name);
    bool is_held;
    return floe_mirror_find_file(depot->courier, uri, bytes, &is_held, error) &&
           (is_held || floe_depot_fail_stale(depot, error));
}

/* A rename, a merge or a run that was cut short finds its file in place. */
static bool commit(floe_depot *depot, const char *name, struct floe_span bytes, GError **error)
{
    enum floe_journal_news news;
    if (!holds(depot, name, bytes))
        return floe_depot_commit(depot, name, bytes, error);
    return check_held(depot, name, bytes, error) &&
           floe_journal_look(depot->journal, &news, error) &&
           (news != FLOE_JOURNAL_SHAKEN || floe_depot_fail_stale(depot, error));
}

static bool rehearse(struct shipment *shipment, floe_edition *edition, const char *name,
                     GError **error)
{
    floe_depot *depot = shipment->depot;
    g_autoptr(GBytes) bytes = floe_ship_survey(depot, edition, count_file, shipment, error)
                                  ? floe_ship_metadata(depot, edition, error)
                                  : NULL;
    if (bytes && !holds(depot, name, floe_span_of_bytes(bytes)))
        count(shipment, name, g_bytes_get_size(bytes));
    return bytes;
}

static bool deliver(struct shipment *shipment, floe_edition *edition, const char *name,
                    GError **error)
{
    floe_depot *depot = shipment->depot;
    depot->files_sent = depot->bytes_sent = 0;
    g_autoptr(GBytes) bytes =
        floe_ship_all(depot, edition, error) ? floe_ship_metadata(depot, edition, error) : NULL;
    bool is_done = bytes && commit(depot, name, floe_span_of_bytes(bytes), error) &&
                   floe_settle_all(depot, error);
    shipment->parcel->files += depot->files_sent;
    shipment->parcel->bytes += depot->bytes_sent;
    return is_done;
}

static bool open_depot(struct shipment *shipment, const floe_edition *edition, const char *folder,
                       GError **error)
{
    if (!shipment->depot)
        shipment->depot = take_depot(shipment->freight, folder);
    if (floe_delivery_open(shipment->freight->courier, folder, edition, &shipment->depot, error))
        return true;
    /* What the target lacks must not pass for history that the source has lost. */
    if ((*error)->code == ENOENT)
        (*error)->code = EIO;
    return false;
}

static bool attempt(void *data, GError **error)
{
    struct shipment *shipment = data;
    floe_courier *courier = shipment->freight->courier;
    g_autoptr(floe_edition) edition = floe_delivery_load(courier, shipment->entry, error);
    if (!edition)
        return false;
    floe_metadata *metadata = edition->metadata;
    if (shipment->leaves_history)
        floe_metadata_keep_current(metadata);
    shipment->has_history = json_array_size(json_object_get(metadata->json, "snapshots")) >
                            (metadata->snapshot_id != FLOE_NO_SNAPSHOT);
    g_autofree char *folder = floe_mirror_folder(metadata->location, metadata->uuid);
    const struct floe_parcel *parcel = shipment->parcel;
    if (shipment->visitor)
        return shipment->visitor->visit(
            shipment->visitor->data,
            &(struct floe_mirror_version){parcel->commit, parcel->key, edition, folder}, error);

    floe_metadata_drop_private(metadata);
    g_autofree char *name =
        floe_mirror_metadata_name(shipment->entry->metadata_uri, metadata->json);
    if (!open_depot(shipment, edition, folder, error) ||
        !(courier->config->is_dry_run ? rehearse : deliver)(shipment, edition, name, error))
        return false;
    shipment->location = floe_uri_join(shipment->depot->claim.location, name);
    return true;
}

/* Nessie's collector removes the files of old snapshots, and leaves metadata that names them. */
static bool persist(struct shipment *shipment, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (floe_delivery_persist(shipment->freight->courier, &shipment->depot, attempt, shipment,
                              &cause))
        return true;
    if (cause->code != ENOENT || !shipment->has_history)
        return floe_fail_with(error, cause);
    shipment->leaves_history = true;
    if (!floe_delivery_persist(shipment->freight->courier, &shipment->depot, attempt, shipment,
                               error))
        return false;
    g_autofree char *table = floe_key_words(shipment->parcel->key);
    if (!shipment->visitor && is_news(shipment->freight, "", table))
        floe_log_at(FLOE_LOG_WARNING,
                    "%s is mirrored with only the current snapshot of each commit, since older "
                    "ones are gone: %s",
                    table, cause->message);
    return true;
}

static void keep_content(struct floe_parcel *parcel, const char *location)
{
    parcel->content = json_deep_copy(parcel->original);
    json_object_del(parcel->content, "id");
    /* Old clients kept a copy of the metadata, paths and all, in the content. */
    json_object_del(parcel->content, "metadata");
    floe_mirror_drop_private(json_object_get(parcel->content, "properties"));
    if (location)
        json_object_set_new(parcel->content, "metadataLocation", floe_json_text(location));
}

static bool ship_table(struct shipment *shipment, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (!persist(shipment, &cause))
        return cause->code == ENOMSG || floe_fail_with(error, cause);
    if (shipment->depot)
        return_depot(shipment->freight, shipment->depot);
    keep_content(shipment->parcel, shipment->location);
    g_free(shipment->location);
    return true;
}

static bool ship_view(const struct shipment *shipment, GError **error)
{
    if (shipment->visitor)
        return true;
    struct floe_parcel *parcel = shipment->parcel;
    g_autofree char *location = floe_mirror_view(
        shipment->freight->courier, shipment->entry->metadata_uri, &parcel->bytes, error);
    if (!location)
        return false;
    parcel->files = parcel->bytes > 0;
    keep_content(parcel, location);
    return true;
}

static char *path_of(const json_t *key)
{
    char *path = g_strdup("");
    for (size_t i = 0; i < json_array_size(key); i++) {
        g_autofree char *folder = path;
        path = floe_catalog_path(folder, json_string_value(json_array_get(key, i)));
    }
    return path;
}

static bool ship(floe_freight *freight, const struct floe_visitor *visitor,
                 struct floe_parcel *parcel, GError **error)
{
    const char *type = floe_json_string(parcel->original, "type");
    const char *location = floe_json_string(parcel->original, "metadataLocation");
    g_autofree char *path = path_of(parcel->key);
    bool is_namespace = g_str_equal(type, "NAMESPACE"), is_view = g_str_equal(type, "ICEBERG_VIEW");
    if (!(is_namespace ? floe_walk_enters : floe_filter_wants)(&freight->filter, path))
        return true;
    if (is_namespace || (g_str_equal(type, "UDF") && !location)) {
        keep_content(parcel, NULL);
        return true;
    }
    if (!is_view && !g_str_equal(type, "ICEBERG_TABLE"))
        return floe_fail(error, ENOTSUP,
                         "floefs cannot copy the files of a %s; leave it out with --exclude", type);
    if (!location || !*location)
        return floe_fail(error, ENODATA,
                         "Nessie gives it no metadata location; check the permission to read it");
    g_autofree char *uri = floe_uri_canonical(location);
    struct floe_catalog_entry entry = {path, .metadata_uri = uri,
                                       .overrides = floe_nessie_overrides(parcel->original)};
    struct shipment shipment = {freight, visitor, parcel, .entry = &entry};
    return is_view ? ship_view(&shipment, error) : ship_table(&shipment, error);
}

struct convoy {
    floe_freight *freight;
    const GPtrArray *parcels;
    const struct floe_visitor *visitor;
    _Atomic(const struct floe_parcel *) lost;
};

static bool take_turn(void *data, size_t index, GError **error)
{
    struct convoy *convoy = data;
    struct floe_parcel *parcel = convoy->parcels->pdata[index];
    if (!parcel->is_shipped)
        parcel->is_shipped = ship(convoy->freight, convoy->visitor, parcel, error);
    if (parcel->is_shipped)
        return true;
    g_autofree char *name = floe_key_words(parcel->key);
    g_prefix_error(error, "%s: ", name);
    if ((*error)->code == ENOENT)
        convoy->lost = parcel;
    return false;
}

bool floe_freight_ship(floe_freight *freight, const GPtrArray *parcels,
                       const struct floe_visitor *visitor, const struct floe_parcel **lost,
                       GError **error)
{
    struct convoy convoy = {freight, parcels, visitor, NULL};
    bool is_done = visitor || floe_crew_run(freight->threads, TABLE_THREADS, parcels->len,
                                            take_turn, &convoy, error);
    for (guint i = 0; visitor && is_done && i < parcels->len; i++)
        is_done = take_turn(&convoy, i, error);
    *lost = convoy.lost;
    return is_done;
}
