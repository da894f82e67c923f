#include "src/push/table_push.h"

#include "src/base/log.h"
#include "src/base/uri.h"
#include "src/iceberg/pin.h"
#include "src/push/target/copy_files.h"
#include "src/push/target/intents.h"
#include "src/push/target/prune.h"
#include "src/push/target/registry.h"
#include "src/push/target/retention.h"

#include <inttypes.h>

#define MAX_ATTEMPTS 8
/* Rivals fall out of step only if their pauses are about as long as their attempts. */
#define MIN_PAUSE_MS 100
#define MAX_PAUSE_MS 2000

/* The names in replication.targets, or NULL if it is not set. */
static GStrv picks_of(const floe_metadata *metadata)
{
    const char *text = floe_metadata_property(metadata, "replication.targets");
    GStrv picks = text ? g_strsplit(text, ",", -1) : NULL;
    for (char **pick = picks; pick && *pick; pick++)
        g_strstrip(*pick);
    return picks;
}

/* A property only picks among the operator's names, and has no say over a target without one. */
static bool check_picked(const floe_metadata *metadata, const char *name, GError **error)
{
    g_auto(GStrv) picks = picks_of(metadata);
    if (!picks || !name)
        return true;
    for (char **pick = picks; *pick; pick++) {
        if (g_ascii_strcasecmp(*pick, name) == 0)
            return true;
    }
    return floe_fail(error, ENOMSG, "its replication.targets is \"%s\"",
                     floe_metadata_property(metadata, "replication.targets"));
}

static bool check_enabled(const floe_edition *edition, const struct floe_filter *filter,
                          GError **error)
{
    g_autofree char *enabled = floe_metadata_word(edition->metadata, "replication.enabled");
    const char *path = edition->entry->path;
    return !g_str_equal(enabled, "false") || !*path || floe_filter_names(filter, path) ||
           floe_fail(error, ENOMSG, "its replication.enabled is false");
}

static void report_properties(json_t *result, const floe_metadata *metadata)
{
    g_auto(GStrv) picks = picks_of(metadata);
    json_t *names = picks ? json_array() : json_null();
    for (char **pick = picks; pick && *pick; pick++) {
        if (**pick)
            json_array_append_new(names, floe_json_text(*pick));
    }
    json_object_set_new(result, "picks", names);
    json_object_set_new(result, "priority", json_integer(floe_table_priority(metadata)));
}

/* `result` is optional. */
static floe_edition *load(const floe_courier *courier, const struct floe_catalog_entry *entry,
                          json_t *result, GError **error)
{
    const struct floe_push_config *config = courier->config;
    g_autoptr(floe_edition) edition = floe_edition_load(config->origin, entry, error);
    /* A warehouse does without a table that is younger than --at; a single table cannot. */
    if (!edition && !*entry->path && (*error)->code == ENOMSG)
        (*error)->code = ENODATA;
    if (edition && result)
        report_properties(result, edition->metadata);
    if (!edition || !check_enabled(edition, &config->filter, error) ||
        !check_picked(edition->metadata, courier->destination->name, error))
        return NULL;
    g_autofree char *history = floe_metadata_word(edition->metadata, "replication.history");
    if ((config->history ? config->history : floe_history_parse(history)) == FLOE_HISTORY_CURRENT)
        floe_metadata_keep_current(edition->metadata);
    floe_metadata_warn_of_dropped_refs(edition->metadata, entry->path);
    return g_steal_pointer(&edition);
}

floe_edition *floe_delivery_load(const floe_courier *courier,
                                 const struct floe_catalog_entry *entry, GError **error)
{
    return load(courier, entry, NULL, error);
}

bool floe_delivery_open(floe_courier *courier, const char *path, const floe_edition *edition,
                        floe_depot **depot, GError **error)
{
    if (courier->registry && !floe_registry_check_name(courier->registry, path, error))
        return false;
    if (*depot && floe_now_ms() - (*depot)->opened_ms >= FLOE_DEPOT_TRUST_MS)
        g_clear_pointer(depot, floe_depot_free);
    if (*depot)
        return floe_folder_claim_check(&(*depot)->claim, (*depot)->folder, edition, error);
    *depot = floe_depot_open(courier, path, edition, error);
    return *depot;
}

/* A pusher that finishes first clears the uploads of the others, whatever error that gives. */
static bool was_overtaken(const floe_depot *depot, const GError *failure)
{
    enum floe_journal_news news;
    return failure->code == ESTALE || failure->code == ECONNABORTED ||
           (depot && failure->code != EHOSTDOWN && floe_journal_look(depot->journal, &news, NULL) &&
            news != FLOE_JOURNAL_SAME);
}

static void pause_after(floe_courier *courier, int count, int64_t attempt_ms)
{
    int unit_ms = (int)CLAMP(attempt_ms, MIN_PAUSE_MS, MAX_PAUSE_MS);
    int64_t pause_ms = g_random_int_range(0, count * unit_ms);
    floe_courier_sleep_until(courier, (floe_now_ms() + pause_ms) * 1000);
}

bool floe_delivery_persist(floe_courier *courier, floe_depot **depot, floe_attempt_fn *attempt,
                           void *data, GError **error)
{
    for (int count = 1;; count++) {
        int64_t start_ms = floe_now_ms();
        g_autoptr(GError) failure = NULL;
        if (attempt(data, &failure))
            return true;
        bool is_overtaken = was_overtaken(*depot, failure);
        g_clear_pointer(depot, floe_depot_free);
        if (!is_overtaken)
            return floe_fail_with(error, failure);
        if (count == MAX_ATTEMPTS)
            return floe_fail(error, failure->code, "started over %d times, so try again later: %s",
                             count - 1, failure->message);
        floe_log_at(FLOE_LOG_DEBUG, "starting over: %s", failure->message);
        pause_after(courier, count, floe_now_ms() - start_ms);
    }
}

struct delivery {
    floe_courier *courier;
    const struct floe_catalog_entry *entry;
    floe_depot **depot;
    const struct floe_delivery_hooks *hooks;
    json_t *result;
    uint64_t files;
    uint64_t bytes;
};

static bool visit_missing(void *data, const struct floe_reference *file, GError **error)
{
    const struct delivery *delivery = data;
    (*delivery->depot)->files_sent++;
    (*delivery->depot)->bytes_sent += file->size;
    return !delivery->hooks->visit || delivery->hooks->visit(delivery->hooks->data, file, error);
}

void floe_delivery_warn_of_rollback(const floe_depot *depot, const floe_edition *edition)
{
    floe_log_at(FLOE_LOG_WARNING, "the source has gone back to %s, and %s follows it",
                edition->entry->metadata_uri, depot->folder);
}

static bool admit(const struct delivery *delivery, const floe_edition *edition,
                  const floe_head *head, GError **error)
{
    floe_depot *depot = *delivery->depot;
    if (!delivery->hooks->admit(delivery->hooks->data, depot, head, edition, error))
        return false;
    /* An older floefs knows of no stored retention, and must be shut out first. */
    return floe_depot_upgrade(depot, error) && floe_target_retention_settle(depot, error);
}

static bool ship(struct delivery *delivery, const floe_edition *edition, GError **error)
{
    floe_depot *depot = *delivery->depot;
    if (depot->courier->config->is_dry_run
            ? floe_ship_survey(depot, edition, visit_missing, delivery, error)
            : floe_ship_all(depot, edition, error))
        return true;
    if ((*error)->code == ENOENT &&
        json_array_size(json_object_get(edition->metadata->json, "snapshots")) > 1) {
        g_autofree char *cause = (*error)->message;
        (*error)->message =
            g_strconcat(cause, "; if only old snapshots need it, give --history current", NULL);
    }
    return false;
}

static void report_version(const struct delivery *delivery, const floe_edition *edition,
                           uint64_t number)
{
    int64_t id = edition->metadata->snapshot_id;
    g_autofree char *name = floe_release_name(number);
    g_autofree char *uri = floe_uri_join((*delivery->depot)->claim.location, name);
    json_object_update_new(
        delivery->result,
        json_pack("{sIsoso}", "version", (json_int_t)number, "metadata", floe_json_text(uri),
                  "snapshot_id",
                  id == FLOE_NO_SNAPSHOT ? json_null() : json_sprintf("%" PRId64, id)));
}

static bool publish(const struct delivery *delivery, floe_edition *edition, floe_head *head,
                    GError **error)
{
    floe_depot *depot = *delivery->depot;
    g_autoptr(GBytes) bytes = floe_ship_metadata(depot, edition, error);
    if (!bytes)
        return false;
    bool is_new = !head->bytes || !g_bytes_equal(head->bytes, bytes);
    if (!floe_release_publish(depot, head, bytes, error))
        return false;
    report_version(delivery, edition, head->number);
    g_autofree char *name = floe_release_name(head->number);
    floe_depot_foresee(depot, name);
    if (is_new)
        json_object_set_new(delivery->result, "published", json_true());
    return delivery->courier->config->is_dry_run || floe_settle_all(depot, error);
}

/* Before any prune, which may remove the version that the catalog still names. */
static bool enrol(const struct delivery *delivery, GError **error)
{
    floe_registry *registry = delivery->courier->registry;
    uint64_t number = (uint64_t)floe_json_integer(delivery->result, "version", 0);
    return !registry || floe_registry_advance(registry, *delivery->depot, delivery->entry->path,
                                              number, delivery->result, error);
}

static bool prune(const struct delivery *delivery, GError **error)
{
    const struct floe_delivery_hooks *hooks = delivery->hooks;
    if (!delivery->courier->config->prunes)
        return true;
    struct floe_pruned pruned = {.has_more = true};
    bool may_prune = !hooks->may_prune || hooks->may_prune(hooks->data, *delivery->depot);
    if (may_prune && !floe_prune(*delivery->depot, &pruned, error))
        return false;
    json_object_update_new(delivery->result,
                           json_pack("{sIsIsb}", "files_pruned", (json_int_t)pruned.files,
                                     "bytes_pruned", (json_int_t)pruned.bytes,
                                     "retains_old_versions", pruned.has_more));
    return true;
}

static bool attempt(void *data, GError **error)
{
    struct delivery *delivery = data;
    floe_courier *courier = delivery->courier;
    const struct floe_catalog_entry *entry = delivery->entry;
    g_autoptr(floe_edition) edition = load(courier, entry, delivery->result, error);
    if (edition && delivery->hooks->loaded)
        delivery->hooks->loaded(delivery->hooks->data, edition);
    if (!edition || !floe_delivery_open(courier, entry->path, edition, delivery->depot, error))
        return false;
    floe_depot *depot = *delivery->depot;
    depot->files_sent = depot->bytes_sent = 0;
    g_auto(floe_head) head = {0};
    bool is_done = floe_release_read_head(depot, &head, error) &&
                   admit(delivery, edition, &head, error) && ship(delivery, edition, error) &&
                   publish(delivery, edition, &head, error) && enrol(delivery, error) &&
                   floe_depot_check_readable(depot, error) && prune(delivery, error);
    delivery->files += depot->files_sent;
    delivery->bytes += depot->bytes_sent;
    return is_done;
}

json_t *floe_deliver(floe_courier *courier, const struct floe_catalog_entry *entry,
                     floe_depot **depot, const struct floe_delivery_hooks *hooks)
{
    const char *name = *entry->path ? entry->path : courier->config->origin->name;
    json_t *result =
        json_pack("{so sn sn sn sb sn si}", "name", floe_json_text(name), "snapshot_id", "version",
                  "metadata", "published", false, "picks", "priority", 0);
    struct delivery delivery = {courier, entry, depot, hooks, result, 0, 0};
    g_autoptr(GError) error = NULL;
    bool is_skipped =
        !floe_delivery_persist(courier, depot, attempt, &delivery, &error) && error->code == ENOMSG;
    json_t *why = floe_json_text(error ? error->message : NULL);
    json_object_update_new(
        result, json_pack("{sIsIsoso}", "files_copied", (json_int_t)delivery.files, "bytes_copied",
                          (json_int_t)delivery.bytes, "skipped", is_skipped ? why : json_null(),
                          "error", is_skipped ? json_null() : why));
    return result;
}
