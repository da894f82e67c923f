#include "src/push/steps/version.h"

#include "src/base/text.h"
#include "src/base/uri.h"
#include "src/catalog/rollback.h"
#include "src/catalog/source.h"
#include "src/catalog/version_names.h"
#include "src/push/table_push.h"

#include <inttypes.h>

#define OVERTAKEN "a later version has been published"

typedef struct floe_catalog_entry floe_listed;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(floe_listed, floe_catalog_entry_clear)

/* A replica finds a version by its stamp alone, whose first word stands for the table. */
static bool is_stamp_of(const char *stamp, const struct floe_catalog_entry *listed)
{
    return stamp && strncmp(stamp, listed->stamp, strcspn(listed->stamp, " ") + 1) == 0;
}

/* A catalog names only the current version, and the earlier ones lie beside it. */
static bool is_version_of(const struct floe_errand *errand, const struct floe_catalog_entry *listed)
{
    const struct floe_catalog_config *source = errand->courier->config->origin->config;
    const char *uri = errand->step->metadata_uri;
    if (!source)
        return is_stamp_of(errand->step->stamp, listed);
    if (g_str_equal(uri, listed->metadata_uri))
        return true;
    if (!strchr(uri, '/') || floe_source_kind(source->source) == FLOE_SOURCE_FILE)
        return false;
    g_autofree char *folder = floe_uri_parent(uri), *own = floe_uri_parent(listed->metadata_uri);
    return g_str_equal(folder, own) && floe_is_metadata_name(floe_uri_name(uri));
}

static bool find_since(const struct floe_errand *errand, int64_t since_us,
                       struct floe_catalog_entry *entry, GError **error)
{
    g_auto(floe_listed) listed = {0};
    if (!floe_step_tables_find(errand->tables, errand->step->table, since_us, &listed, error))
        return false;
    if (!is_version_of(errand, &listed))
        return floe_fail(error, EPERM,
                         "the step's metadata file is no version of this table in the source; give "
                         "the SOURCE of the plan, or plan again");
    *entry = floe_catalog_entry_copy(&listed);
    floe_text_set(&entry->stamp, errand->step->stamp);
    floe_text_set(&entry->metadata_uri, errand->step->metadata_uri);
    entry->overrides = errand->step->overrides;
    return true;
}

bool floe_errand_find(const struct floe_errand *errand, struct floe_catalog_entry *entry,
                      GError **error)
{
    if (!floe_filter_wants(&errand->courier->config->filter, errand->step->table))
        return floe_fail(error, EPERM, "--include or --exclude leaves it out");
    /* The plan may be younger than the listing at hand. */
    return find_since(errand, 0, entry, NULL) ||
           find_since(errand, errand->received_us, entry, error);
}

static bool find_current(const struct floe_errand *errand, struct floe_catalog_entry *entry,
                         GError **error)
{
    return floe_step_tables_find(errand->tables, errand->step->table, g_get_monotonic_time(), entry,
                                 error);
}

/* A branch that can be reset gives its versions no order but the catalog's own word. */
static bool check_current(const struct floe_errand *errand, const floe_edition *edition,
                          GError **error)
{
    g_auto(floe_listed) current = {0};
    return find_current(errand, &current, error) &&
           (floe_catalog_entry_equal(&current, edition->entry) ||
            floe_fail(error, ENOMSG, "both the source and the target have moved on"));
}

/* The plan, or any one answer since, may have come from a stale head. */
static bool confirm_rollback(const struct floe_errand *errand, const floe_depot *depot,
                             const floe_edition *edition, GError **error)
{
    struct floe_rollback rollback = {0};
    while (check_current(errand, edition, error)) {
        if (floe_rollback_confirm(&rollback)) {
            floe_delivery_warn_of_rollback(depot, edition);
            return true;
        }
        floe_courier_sleep_until(errand->courier, (floe_now_ms() + FLOE_ROLLBACK_PAUSE_MS) * 1000);
    }
    if ((*error)->code == ENOMSG)
        floe_text_set(&(*error)->message,
                      "it would take the target back to where the source no longer is");
    return false;
}

static bool check_planned(const floe_push_step *step, const floe_metadata *metadata, GError **error)
{
    if (metadata->updated_ms != step->updated_ms)
        return floe_fail(error, EINVAL, "its metadata file is not as it was planned; plan again");
    return metadata->snapshot_id == step->snapshot_id ||
           floe_fail(error, EINVAL,
                     "the step is for snapshot %" PRId64 ", not %" PRId64
                     "; give the --at of the plan",
                     step->snapshot_id, metadata->snapshot_id);
}

/* A step may take a target back only from the very version that its plan saw there. */
bool floe_errand_admit(void *data, floe_depot *depot, const floe_head *head,
                       const floe_edition *edition, GError **error)
{
    const struct floe_errand *errand = data;
    bool has_moved = head->number != errand->step->target_version;
    if (!check_planned(errand->step, edition->metadata, error))
        return false;
    if (edition->entry->group) {
        if (has_moved && !check_current(errand, edition, error))
            return false;
        if (errand->step->kind == FLOE_STEP_COPY || errand->courier->config->is_pinned ||
            !floe_release_goes_back(head, edition->metadata))
            return true;
        return confirm_rollback(errand, depot, edition, error);
    }
    g_autoptr(GError) cause = NULL;
    if ((!has_moved && errand->courier->config->is_pinned) ||
        floe_release_check_order(depot, head, edition->metadata, &cause))
        return true;
    return has_moved && cause->code == ERANGE ? floe_fail(error, ENOMSG, OVERTAKEN)
                                              : floe_fail_with(error, cause);
}

static bool is_gone(floe_courier *courier, const struct floe_catalog_entry *entry)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(floe_edition) edition = floe_delivery_load(courier, entry, &error);
    return !edition && error->code == ENOENT;
}

static bool is_target_past(const struct floe_errand *errand, const floe_edition *current)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(floe_depot) depot =
        floe_depot_open(errand->courier, current->entry->path, current, &error);
    g_auto(floe_head) head = {0};
    if (!depot || !floe_release_read_head(depot, &head, &error) || !head.bytes)
        return false;
    g_autoptr(floe_metadata) held = floe_metadata_parse(floe_span_of_bytes(head.bytes), &error);
    return held && head.number > errand->step->target_version &&
           held->updated_ms >= errand->step->updated_ms;
}

const char *floe_errand_excuse(const struct floe_errand *errand,
                               const struct floe_catalog_entry *entry)
{
    g_autoptr(GError) error = NULL;
    g_auto(floe_listed) listed = {0};
    if (!is_gone(errand->courier, entry) || !find_current(errand, &listed, &error))
        return NULL;
    g_autoptr(floe_edition) current = floe_delivery_load(errand->courier, &listed, &error);
    return current && is_target_past(errand, current) ? OVERTAKEN : NULL;
}
