#include "src/push/target/copy_files.h"

#include "src/iceberg/pathmap.h"
#include "src/push/target/intents.h"
#include "src/push/target/worklist.h"

/* Manifests are scanned this many at a time, until a round has enough files. */
#define MAX_SCANS 256
/* Each takes some 400 bytes, and many tables go at once. */
#define ROUND_FILES 10000

typedef bool item_fn(floe_worklist *worklist, struct floe_item *item, GError **error);

struct loop {
    floe_worklist *worklist;
    const GPtrArray *items;
    item_fn *work;
};

static bool take_turn(void *data, size_t index, GError **error)
{
    const struct loop *loop = data;
    return loop->work(loop->worklist, loop->items->pdata[index], error);
}

static bool each_item(floe_worklist *worklist, const GPtrArray *items, item_fn *work,
                      GError **error)
{
    return floe_target_each(worklist->table->target, items->len, take_turn,
                            &(struct loop){worklist, items, work}, error);
}

/* The files of one round, in the order in which they are sent. */
enum {
    LEVELS = 4
};
struct round {
    floe_worklist *worklist;
    GPtrArray levels[LEVELS];
};

/* Adds to the backlog, or with negated amounts takes from it. */
static void owe(floe_worklist *worklist, uint64_t files, uint64_t bytes)
{
    worklist->files_owed += files;
    worklist->bytes_owed += bytes;
    worklist->table->target->traffic.files_owed += files;
    worklist->table->target->traffic.bytes_owed += bytes;
}

static bool send_item(floe_worklist *worklist, struct floe_item *item, GError **error)
{
    bool was_due = item->is_due;
    bool is_sent = floe_item_send(worklist, item, error);
    if (is_sent && was_due)
        owe(worklist, -UINT64_C(1), -item->file.size);
    return is_sent;
}

static void announce(floe_worklist *worklist, const struct floe_item *item, GString *intent)
{
    floe_target_table *table = worklist->table;
    owe(worklist, 1, item->file.size);
    table->target->traffic.files_due++;
    table->target->traffic.bytes_due += item->file.size;
    uint64_t size = item->file.kind == FLOE_FILE_PLAIN ? item->file.size : 0;
    if (floe_target_table_state(table, item->name, NULL) != FLOE_FILE_STATE_FOREIGN)
        floe_line_append(intent, &(struct floe_line){item->name, .size = size});
}

static bool send_round(const struct round *round, void *data, GError **error)
{
    g_autoptr(GString) intent = g_string_new(NULL);
    for (const GPtrArray *level = round->levels; level < round->levels + LEVELS; level++) {
        for (guint i = 0; i < level->len; i++) {
            const struct floe_item *item = level->pdata[i];
            if (item->is_due)
                announce(round->worklist, item, intent);
        }
    }
    if (!floe_target_table_intend(round->worklist->table, intent, error))
        return false;
    for (const GPtrArray *level = round->levels; level < round->levels + LEVELS; level++) {
        if (!each_item(round->worklist, level, send_item, error))
            return false;
    }
    return true;
}

/* The manifests from `first` on that are scanned side by side. */
static GPtrArray next_scans(const GPtrArray *manifests, guint first)
{
    GPtrArray some = {manifests->pdata + first, 0};
    for (uint64_t entries = 0;
         first + some.len < manifests->len && some.len < MAX_SCANS && entries < ROUND_FILES;
         some.len++) {
        const struct floe_item *manifest = some.pdata[some.len];
        entries += MIN(manifest->file.entries, ROUND_FILES);
    }
    return some;
}

/* Scans manifests from `*next` on until the round is full. */
static bool scan_manifests(floe_worklist *worklist, guint *next, GError **error)
{
    while (*next < worklist->manifests->len) {
        GPtrArray some = next_scans(worklist->manifests, *next);
        *next += some.len;
        if (!each_item(worklist, &some, floe_item_scan, error))
            return false;
        if (worklist->plain->len + worklist->deletes->len >= ROUND_FILES)
            break;
    }
    return true;
}

typedef bool round_fn(const struct round *round, void *data, GError **error);

static bool each_round(floe_target_table *table, const floe_source_version *version,
                       round_fn *finish, void *data, GError **error)
{
    g_autoptr(floe_worklist) worklist = floe_worklist_new(table, version);
    if (!floe_metadata_scan(version->metadata, floe_worklist_add, worklist, error) ||
        !each_item(worklist, worklist->lists, floe_item_scan, error))
        return false;
    guint first = 0, end = 0;
    do {
        if (!scan_manifests(worklist, &end, error))
            return false;
        struct round round = {worklist, {*worklist->plain, *worklist->deletes}};
        if (end > first)
            round.levels[2] = (GPtrArray){worklist->manifests->pdata + first, end - first};
        if (end == worklist->manifests->len)
            round.levels[3] = *worklist->lists;
        bool is_finished = finish(&round, data, error);
        owe(worklist, -worklist->files_owed, -worklist->bytes_owed);
        if (!is_finished)
            return false;
        floe_worklist_drop_leaves(worklist);
        first = end;
    } while (first < worklist->manifests->len);
    return true;
}

bool floe_copy_files_all(floe_target_table *table, const floe_source_version *version,
                         GError **error)
{
    return floe_target_table_upgrade(table, error) &&
           each_round(table, version, send_round, NULL, error);
}

struct missing {
    floe_reference_fn *visit;
    void *data;
    GHashTable *seen; /* over all rounds */
};

static bool list_missing_in_round(const struct round *round, void *data, GError **error)
{
    const struct missing *missing = data;
    for (const GPtrArray *level = round->levels; level < round->levels + LEVELS; level++) {
        for (guint i = 0; i < level->len; i++) {
            const struct floe_item *item = level->pdata[i];
            if (!item->is_due || floe_item_is_left_out(round->worklist, item))
                continue;
            if (floe_object_set_add(missing->seen, floe_object_id_of(item->name)) &&
                !missing->visit(missing->data, &item->file, error))
                return false;
        }
    }
    return true;
}

bool floe_copy_files_list_missing(floe_target_table *table, const floe_source_version *version,
                                  floe_reference_fn *visit, void *data, GError **error)
{
    g_autoptr(GHashTable) seen = floe_object_set_new();
    return each_round(table, version, list_missing_in_round, &(struct missing){visit, data, seen},
                      error);
}

bool floe_copy_files_some(floe_target_table *table, const floe_source_version *version,
                          const struct floe_reference *files, size_t count, GError **error)
{
    g_autoptr(floe_worklist) worklist = floe_worklist_new(table, version);
    for (size_t i = 0; i < count; i++) {
        if (!floe_worklist_add(worklist, &files[i], error))
            return false;
    }
    return floe_target_table_upgrade(table, error) &&
           send_round(&(struct round){worklist, {*worklist->plain}}, NULL, error) &&
           floe_intents_close_own(table, error);
}

static void remove_left_out(floe_target_table *table, json_t *statistics)
{
    for (size_t i = json_array_size(statistics); i-- > 0;) {
        const char *path = floe_json_string(json_array_get(statistics, i), "statistics-path");
        g_autofree char *name = path ? floe_pathmap_name(table->claim.prefixes, path) : NULL;
        if (name && floe_target_table_is_left_out(table, name))
            json_array_remove(statistics, i);
    }
}

GBytes *floe_copy_files_metadata(floe_target_table *table, floe_source_version *version,
                                 GError **error)
{
    remove_left_out(table, json_object_get(version->metadata->json, "statistics"));
    remove_left_out(table, json_object_get(version->metadata->json, "partition-statistics"));
    struct floe_rewriter rewriter = {.prefixes = table->claim.prefixes,
                                     .location = table->claim.location};
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    struct floe_output output = floe_output_to_array(bytes);
    return floe_metadata_write(version->metadata, &rewriter, &output, error)
               ? g_byte_array_free_to_bytes(g_steal_pointer(&bytes))
               : NULL;
}
