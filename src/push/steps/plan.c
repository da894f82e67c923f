#include "src/push/steps/plan.h"

#include "src/base/log.h"
#include "src/push/nessie/mirror.h"
#include "src/push/steps/mirror.h"
#include "src/push/steps/parts.h"
#include "src/push/steps/tables.h"
#include "src/push/table_push.h"

#define TABLE_THREADS 16

struct planner {
    uint64_t part_bytes;
    floe_pool *threads;
    floe_listing *listing;
    floe_target *target; /* the one whose turn it is */
    const struct floe_plan_observer *observer;
    pthread_mutex_t lock; /* guards the observer */
};

G_GNUC_PRINTF(2, 3) static void complain(struct planner *planner, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    FLOE_LOCK(&planner->lock);
    planner->observer->trouble(planner->observer->data, message);
}

/* Tells of the copies, and then of a publish of `subject` that waits for them. */
static void announce(struct planner *planner, const json_t *copies, json_t *subject)
{
    FLOE_LOCK(&planner->lock);
    json_t *after = json_array();
    for (size_t i = 0; i < json_array_size(copies); i++) {
        const json_t *copy = json_array_get(copies, i);
        json_array_append(after, json_object_get(copy, "id"));
        planner->observer->step(planner->observer->data, copy);
    }
    g_autoptr(json_t) publish =
        floe_push_step_format(FLOE_STEP_PUBLISH, planner->target->destination, subject,
                              json_pack("{so}", "after", after));
    planner->observer->step(planner->observer->data, publish);
}

/* What a dry run of one table has shown. */
struct rehearsal {
    json_t *subject;
    floe_parts *parts;
    bool is_unfinished; /* a push has died, and left something to clear up */
};

static bool note_version(void *data, floe_target_table *table, const floe_head *head,
                         const floe_source_version *version, GError **error)
{
    struct rehearsal *rehearsal = data;
    g_autoptr(GPtrArray) intents = floe_journal_pieces(table->journal, FLOE_PIECE_INTENT);
    g_clear_pointer(&rehearsal->parts, floe_parts_free);
    json_decref(rehearsal->subject);
    *rehearsal = (struct rehearsal){
        floe_push_step_describe(version, head->number), floe_parts_new(),
        intents->len > 0 || (head->number > 0 && !floe_hadoop_is_hinted(table, head->number))};
    return table->target->config->is_pinned || version->entry->group ||
           floe_hadoop_check_order(table, head, version->metadata, error);
}

static bool note_file(void *data, const struct floe_reference *file, GError **error)
{
    return floe_parts_add(((struct rehearsal *)data)->parts, file, error);
}

static bool would_change(const json_t *result)
{
    return json_is_true(json_object_get(result, "published")) ||
           json_is_true(json_object_get(result, "registered")) ||
           floe_json_integer(result, "files_copied", 0) > 0 ||
           floe_json_integer(result, "files_pruned", 0) > 0;
}

static void announce_table(struct planner *planner, const struct rehearsal *rehearsal)
{
    g_autoptr(json_t) copies = json_array();
    floe_parts_cut(rehearsal->parts,
                   &(struct floe_cut){planner->target->destination, rehearsal->subject,
                                      planner->part_bytes, .names_files = false},
                   copies);
    announce(planner, copies, rehearsal->subject);
}

static bool plan_table(void *data, size_t index, GError **error)
{
    struct planner *planner = data;
    floe_target *target = planner->target;
    const struct floe_catalog_entry *entry = planner->listing->entries->pdata[index];
    if (!floe_filter_wants(&target->config->filter, entry->path))
        return true;
    struct rehearsal rehearsal = {0};
    g_autoptr(floe_target_table) table = NULL;
    g_autoptr(json_t) result =
        floe_table_push_run(target, entry, &table,
                            &(struct floe_table_push_hooks){
                                .admit = note_version, .visit = note_file, .data = &rehearsal});
    const char *name = floe_json_string(result, "name"), *target_uri = target->destination->uri;
    const char *failure = floe_json_string(result, "error");
    const char *skipped = floe_json_string(result, "skipped");
    if (failure)
        complain(planner, "cannot plan %s for %s: %s", name, target_uri, failure);
    else if (skipped)
        floe_log_at(FLOE_LOG_INFO, "%s is not planned for %s: %s", name, target_uri, skipped);
    else if (rehearsal.is_unfinished || table->changes_retention || would_change(result))
        announce_table(planner, &rehearsal);
    g_clear_pointer(&rehearsal.parts, floe_parts_free);
    json_decref(rehearsal.subject);
    return true;
}

static bool has_tables(const floe_listing *listing, const struct floe_filter *filter)
{
    for (guint i = 0; i < listing->entries->len; i++) {
        if (floe_filter_wants(filter,
                              ((struct floe_catalog_entry *)listing->entries->pdata[i])->path))
            return true;
    }
    return false;
}

/* A source that cannot be listed gives an empty listing. */
static floe_listing *list_tables(struct planner *planner, floe_step_tables *tables)
{
    g_autoptr(GError) error = NULL;
    floe_listing *listing = floe_step_tables_list(tables, &error);
    g_autofree char *unmatched =
        listing ? floe_listing_unmatched(listing, &planner->target->config->filter) : NULL;
    if (!listing)
        complain(planner, "%s", error->message);
    else if (unmatched)
        complain(planner, "%s", unmatched);
    else if (listing->gap)
        complain(planner, "tables may be missing: %s", listing->gap->message);
    else if (!has_tables(listing, &planner->target->config->filter))
        complain(planner, "the source has no table to push");
    return listing ? listing : floe_listing_new();
}

static void plan_tables(struct planner *planner, floe_step_tables *tables)
{
    if (!planner->listing)
        planner->listing = list_tables(planner, tables);
    floe_parallel_for(planner->threads, TABLE_THREADS, planner->listing->entries->len, plan_table,
                      planner, NULL);
}

static void plan_mirror(struct planner *planner)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) copies = json_array();
    g_autoptr(json_t) subject = NULL;
    if (!floe_steps_plan_mirror(planner->target, planner->part_bytes, copies, &subject, &error))
        complain(planner, "cannot plan the mirror in %s: %s", planner->target->destination->uri,
                 error->message);
    if (subject)
        announce(planner, copies, subject);
}

void floe_steps_plan(const GPtrArray *targets, uint64_t part_bytes,
                     const struct floe_plan_observer *observer)
{
    struct planner planner = {part_bytes, floe_pool_new("tables", TABLE_THREADS, NULL),
                              .observer = observer, .lock = PTHREAD_MUTEX_INITIALIZER};
    g_autoptr(floe_step_tables) tables =
        floe_step_tables_new(((floe_target *)targets->pdata[0])->config->source);
    for (guint i = 0; i < targets->len; i++) {
        planner.target = targets->pdata[i];
        if (floe_mirror_is_wanted(planner.target))
            plan_mirror(&planner);
        else
            plan_tables(&planner, tables);
    }
    floe_pool_free(planner.threads);
    g_clear_pointer(&planner.listing, floe_listing_free);
}
