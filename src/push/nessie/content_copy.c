#include "src/push/nessie/content_copy.h"

#include "src/base/log.h"
#include "src/base/uri.h"
#include "src/catalog/api_walk.h"
#include "src/catalog/nessie/commit.h"
#include "src/iceberg/pathmap.h"
#include "src/iceberg/pin.h"
#include "src/push/nessie/inspect.h"
#include "src/push/nessie/layout.h"
#include "src/push/nessie/view.h"
#include "src/push/table_push.h"
#include "src/push/target/copy_files.h"
#include "src/push/target/intents.h"

#include <inttypes.h>

#define TABLE_THREADS 16
/* An open depot spares a listing of its folder, and holds some 80 bytes for each file there. */
#define MAX_IDLE_DEPOTS 64

struct floe_freight {
    floe_courier *courier;
    const struct floe_filter *filter;
    floe_pool *threads;
    pthread_mutex_t lock; /* guards the rest */
    GQueue idle_depots;   /* the last used first */
    GHashTable *noted;    /* the files that a dry run has counted, and the tables warned of */
    GHashTable *whole;    /* by version_id: the location in the mirror, or "" for one left out */
};

floe_freight *floe_freight_new(floe_courier *courier, const struct floe_filter *filter)
{
    floe_freight freight = {
        .courier = courier,
        .filter = filter,
        .threads = floe_pool_new("tables", TABLE_THREADS, NULL),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .idle_depots = G_QUEUE_INIT,
        .noted = floe_object_set_new(),
        .whole = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
    return g_memdup2(&freight, sizeof freight);
}

void floe_freight_forget(floe_freight *freight)
{
    FLOE_LOCK(&freight->lock);
    g_queue_clear_full(&freight->idle_depots, (GDestroyNotify)floe_depot_free);
    g_hash_table_remove_all(freight->whole);
}

void floe_freight_free(floe_freight *freight)
{
    floe_pool_free(freight->threads);
    floe_freight_forget(freight);
    g_hash_table_unref(freight->whole);
    g_hash_table_unref(freight->noted);
    g_free(freight);
}

static char *version_id(const struct floe_catalog_entry *entry)
{
    const struct floe_overrides *ids = &entry->overrides;
    return g_strdup_printf("%" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %s\n%s",
                           ids->snapshot_id, ids->schema_id, ids->spec_id, ids->sort_order_id,
                           entry->path, entry->metadata_uri);
}

static char *recall_whole(floe_freight *freight, const struct floe_catalog_entry *entry)
{
    g_autofree char *id = version_id(entry);
    FLOE_LOCK(&freight->lock);
    return g_strdup(g_hash_table_lookup(freight->whole, id));
}

static void note_whole(floe_freight *freight, const struct floe_catalog_entry *entry,
                       const char *location)
{
    FLOE_LOCK(&freight->lock);
    g_hash_table_insert(freight->whole, version_id(entry), g_strdup(location));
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
    bool is_check;
    bool leaves_history;
    bool has_history; /* as last loaded */
    char *location;   /* of its metadata file in the mirror; "" if it is left out */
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

/* Whether the mirror's head already names this metadata file. */
static bool is_committed(const struct shipment *shipment, const char *name)
{
    g_autofree char *location = floe_uri_join(shipment->depot->claim.location, name);
    return g_strcmp0(floe_json_string(shipment->parcel->held, "metadataLocation"), location) == 0;
}

/* The journal vouches for a file before it is written, so it cannot tell whose is there. */
static bool check_held(const struct shipment *shipment, const char *name, struct floe_span bytes,
                       GError **error)
{
    floe_depot *depot = shipment->depot;
    /* Where a store's tag is the MD5, the listing has shown as much as a read would. */
    g_autofree char *md5 = g_compute_checksum_for_data(G_CHECKSUM_MD5, bytes.data, bytes.size);
    if (is_committed(shipment, name) && floe_depot_has_tag(depot, name, md5))
        return true;
    g_autofree char *uri = floe_uri_join(depot->folder, name);
    enum floe_mirror_file state;
    if (!floe_mirror_find_file(depot->courier, uri, bytes, is_committed(shipment, name), &state,
                               error))
        return false;
    if (state == FLOE_MIRROR_FILE_ABSENT)
        return floe_depot_fail_stale(depot, error);
    if (state == FLOE_MIRROR_FILE_SOUND)
        return true;
    floe_depot_count_metadata(depot, bytes.size);
    return depot->courier->config->is_dry_run ||
           floe_courier_put(depot->courier, uri, bytes, FLOE_PUT_REPLACE, error);
}

/* A rename, a merge or a run that was cut short finds its file in place. Only a file that is about
 * to be committed can lose a race with a prune. */
static bool commit(const struct shipment *shipment, const char *name, struct floe_span bytes,
                   GError **error)
{
    floe_depot *depot = shipment->depot;
    enum floe_journal_news news;
    if (!holds(depot, name, bytes))
        return floe_depot_commit(depot, name, bytes, error);
    if (!check_held(shipment, name, bytes, error))
        return false;
    if (is_committed(shipment, name))
        return true;
    return floe_journal_look(depot->journal, &news, error) &&
           (news != FLOE_JOURNAL_SHAKEN || floe_depot_fail_stale(depot, error));
}

static size_t count_statistics(const floe_metadata *metadata)
{
    return json_array_size(json_object_get(metadata->json, "statistics")) +
           json_array_size(json_object_get(metadata->json, "partition-statistics"));
}

/* Returns the metadata file's bytes, and sets its name, which other bytes never have. */
static GBytes *make_metadata(const struct shipment *shipment, floe_edition *edition, char **name,
                             GError **error)
{
    floe_metadata *metadata = edition->metadata;
    floe_metadata_drop_private(metadata);
    *name = floe_mirror_metadata_name(shipment->entry->metadata_uri, metadata->json);
    size_t statistics = count_statistics(metadata);
    GBytes *bytes = floe_ship_metadata(shipment->depot, edition, error);
    if (count_statistics(metadata) != statistics) {
        g_free(*name);
        *name = floe_mirror_metadata_name(shipment->entry->metadata_uri, metadata->json);
    }
    return bytes;
}

static bool rehearse(struct shipment *shipment, floe_edition *edition, char **name, GError **error)
{
    floe_depot *depot = shipment->depot;
    if (!floe_ship_survey(depot, edition, count_file, shipment, error))
        return false;
    g_autoptr(GBytes) bytes = make_metadata(shipment, edition, name, error);
    if (!bytes)
        return false;
    bool is_held = holds(depot, *name, floe_span_of_bytes(bytes));
    depot->files_sent = 0;
    if (is_held && !check_held(shipment, *name, floe_span_of_bytes(bytes), error))
        return false;
    if (!is_held || depot->files_sent > 0)
        count(shipment, *name, g_bytes_get_size(bytes));
    return true;
}

static bool deliver(struct shipment *shipment, floe_edition *edition, char **name, GError **error)
{
    floe_depot *depot = shipment->depot;
    depot->files_sent = depot->bytes_sent = 0;
    g_autoptr(GBytes) bytes =
        floe_ship_all(depot, edition, error) ? make_metadata(shipment, edition, name, error) : NULL;
    bool is_done = bytes && commit(shipment, *name, floe_span_of_bytes(bytes), error) &&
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

    g_autofree char *name = NULL;
    if (!open_depot(shipment, edition, folder, error) ||
        !(courier->config->is_dry_run ? rehearse : deliver)(shipment, edition, &name, error) ||
        !floe_depot_check_readable(shipment->depot, error))
        return false;
    floe_metadata_warn_of_dropped_refs(metadata, shipment->entry->path);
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
    if (!persist(shipment, &cause)) {
        if (cause->code != ENOMSG)
            return floe_fail_with(error, cause);
        shipment->location = g_strdup("");
    }
    if (shipment->depot)
        return_depot(shipment->freight, shipment->depot);
    return true;
}

static bool ship_view(struct shipment *shipment, GError **error)
{
    if (shipment->visitor)
        return true;
    struct floe_parcel *parcel = shipment->parcel;
    shipment->location =
        floe_mirror_view(shipment->freight->courier, shipment->entry->metadata_uri,
                         floe_json_string(parcel->held, "metadataLocation"), &parcel->bytes, error);
    parcel->files = parcel->bytes > 0;
    return shipment->location;
}

/* The mirror may be the last copy of a version, as after a disaster or under --at. */
static bool do_without_source(struct shipment *shipment, const GError *loss, GError **error)
{
    const char *held = floe_json_string(shipment->parcel->held, "metadataLocation");
    if (loss->code != ENOENT || !held ||
        !floe_mirror_is_named_for(held, shipment->entry->metadata_uri))
        return floe_fail_with(error, loss);
    g_autoptr(GError) cause = NULL;
    if (!floe_inspect_files(shipment->freight->courier, held, &cause))
        return floe_fail(error, cause->code, "%s; nor can the source mend it: %s", cause->message,
                         loss->message);
    g_autofree char *table = floe_key_words(shipment->parcel->key);
    floe_log_at(FLOE_LOG_WARNING, "%s: the mirror has all its files, but the source has not: %s",
                table, loss->message);
    shipment->location = g_strdup(held);
    return true;
}

static bool ship_version(struct shipment *shipment, bool is_view, GError **error)
{
    if (shipment->is_check)
        shipment->location = recall_whole(shipment->freight, shipment->entry);
    if (shipment->location)
        return true;
    g_autoptr(GError) cause = NULL;
    bool is_shipped = is_view ? ship_view(shipment, &cause) : ship_table(shipment, &cause);
    if (!is_shipped && !do_without_source(shipment, cause, error))
        return false;
    if (!shipment->visitor)
        note_whole(shipment->freight, shipment->entry, shipment->location);
    return true;
}

struct convoy {
    floe_freight *freight;
    const GPtrArray *parcels;
    const struct floe_visitor *visitor;
    bool is_check;
    _Atomic(const struct floe_parcel *) lost;
};

static bool ship(const struct convoy *convoy, struct floe_parcel *parcel, GError **error)
{
    const char *type = floe_json_string(parcel->original, "type");
    const char *location = floe_json_string(parcel->original, "metadataLocation");
    g_autofree char *path = floe_key_path(parcel->key);
    bool is_namespace = g_str_equal(type, "NAMESPACE"), is_view = g_str_equal(type, "ICEBERG_VIEW");
    if (!(is_namespace ? floe_walk_enters : floe_filter_wants)(convoy->freight->filter, path))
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
    struct shipment shipment = {.freight = convoy->freight,
                                .visitor = convoy->visitor,
                                .parcel = parcel,
                                .entry = &entry,
                                .is_check = convoy->is_check};
    if (!ship_version(&shipment, is_view, error))
        return false;
    if (g_strcmp0(shipment.location, "") != 0)
        keep_content(parcel, shipment.location);
    g_free(shipment.location);
    return true;
}

static bool take_turn(void *data, size_t index, GError **error)
{
    struct convoy *convoy = data;
    struct floe_parcel *parcel = convoy->parcels->pdata[index];
    if (!parcel->is_shipped)
        parcel->is_shipped = ship(convoy, parcel, error);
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
    struct convoy convoy = {.freight = freight, .parcels = parcels, .visitor = visitor};
    bool is_done = visitor || floe_crew_run(freight->threads, TABLE_THREADS, parcels->len,
                                            take_turn, &convoy, error);
    for (guint i = 0; visitor && is_done && i < parcels->len; i++)
        is_done = take_turn(&convoy, i, error);
    *lost = convoy.lost;
    return is_done;
}

bool floe_freight_check(floe_freight *freight, const GPtrArray *parcels, GError **error)
{
    struct convoy convoy = {.freight = freight, .parcels = parcels, .is_check = true};
    return floe_crew_run(freight->threads, TABLE_THREADS, parcels->len, take_turn, &convoy, error);
}
