#include "src/push/target/copy_files.h"

#include "src/iceberg/pathmap.h"
#include "src/push/target/intents.h"
#include "src/push/target/worklist.h"

/* Manifests are scanned this many at a time, until a round has enough files. */
#define MAX_SCANS 256
/* Each takes some 400 bytes, and many tables go at once. */
#define ROUND_FILES 10000

typedef bool item_fn(floe_cargo *cargo, struct floe_item *item, GError **error);

struct loop {
    floe_cargo *cargo;
    const GPtrArray *items;
    item_fn *work;
};

static bool take_turn(void *data, size_t index, GError **error)
{
    const struct loop *loop = data;
    return loop->work(loop->cargo, loop->items->pdata[index], error);
}

static bool each_item(floe_cargo *cargo, const GPtrArray *items, item_fn *work, GError **error)
{
    return floe_courier_each(cargo->depot->courier, items->len, take_turn,
                             &(struct loop){cargo, items, work}, error);
}

/* The files of one round, in the order in which they are sent. */
enum {
    LEVELS = 4
};
struct round {
    floe_cargo *cargo;
    GPtrArray levels[LEVELS];
};

/* Adds to the backlog, or with negated amounts takes from it. */
static void owe(floe_cargo *cargo, uint64_t files, uint64_t bytes)
{
    cargo->files_owed += files;
    cargo->bytes_owed += bytes;
    cargo->depot->courier->traffic.files_owed += files;
    cargo->depot->courier->traffic.bytes_owed += bytes;
}

static bool send_item(floe_cargo *cargo, struct floe_item *item, GError **error)
{
    bool was_due = item->is_due;
    bool is_sent = floe_item_send(cargo, item, error);
    if (is_sent && was_due)
        owe(cargo, -UINT64_C(1), -item->file.size);
    return is_sent;
}

static void announce(floe_cargo *cargo, const struct floe_item *item, GString *intent)
{
    floe_depot *depot = cargo->depot;
    owe(cargo, 1, item->file.size);
    depot->courier->traffic.files_due++;
    depot->courier->traffic.bytes_due += item->file.size;
    uint64_t size = item->file.kind == FLOE_FILE_PLAIN ? item->file.size : 0;
    if (floe_depot_state(depot, item->name, NULL) != FLOE_STOCK_FOREIGN)
        floe_line_append(intent, &(struct floe_line){item->name, .size = size});
}

static bool send_round(const struct round *round, void *data, GError **error)
{
    g_autoptr(GString) intent = g_string_new(NULL);
    for (const GPtrArray *level = round->levels; level < round->levels + LEVELS; level++) {
        for (guint i = 0; i < level->len; i++) {
            const struct floe_item *item = level->pdata[i];
            if (item->is_due)
                announce(round->cargo, item, intent);
        }
    }
    if (!floe_depot_intend(round->cargo->depot, intent, error))
        return false;
    for (const GPtrArray *level = round->levels; level < round->levels + LEVELS; level++) {
        if (!each_item(round->cargo, level, send_item, error))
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
static bool scan_manifests(floe_cargo *cargo, guint *next, GError **error)
{
    while (*next < cargo->manifests->len) {
        GPtrArray some = next_scans(cargo->manifests, *next);
        *next += some.len;
        if (!each_item(cargo, &some, floe_item_scan, error))
            return false;
        if (cargo->plain->len + cargo->deletes->len >= ROUND_FILES)
            break;
    }
    return true;
}

typedef bool round_fn(const struct round *round, void *data, GError **error);

static bool each_round(floe_depot *depot, const floe_edition *edition, round_fn *finish, void *data,
                       GError **error)
{
    g_autoptr(floe_cargo) cargo = floe_cargo_new(depot, edition);
    if (!floe_metadata_scan(edition->metadata, floe_cargo_add, cargo, error) ||
        !each_item(cargo, cargo->lists, floe_item_scan, error))
        return false;
    guint first = 0, end = 0;
    do {
        if (!scan_manifests(cargo, &end, error))
            return false;
        struct round round = {cargo, {*cargo->plain, *cargo->deletes}};
        if (end > first)
            round.levels[2] = (GPtrArray){cargo->manifests->pdata + first, end - first};
        if (end == cargo->manifests->len)
            round.levels[3] = *cargo->lists;
        bool is_finished = finish(&round, data, error);
        owe(cargo, -cargo->files_owed, -cargo->bytes_owed);
        if (!is_finished)
            return false;
        floe_cargo_drop_leaves(cargo);
        first = end;
    } while (first < cargo->manifests->len);
    return true;
}

bool floe_ship_all(floe_depot *depot, const floe_edition *edition, GError **error)
{
    return floe_depot_upgrade(depot, error) && each_round(depot, edition, send_round, NULL, error);
}

struct survey {
    floe_reference_fn *visit;
    void *data;
    GHashTable *seen; /* over all rounds */
};

static bool survey_round(const struct round *round, void *data, GError **error)
{
    const struct survey *survey = data;
    for (const GPtrArray *level = round->levels; level < round->levels + LEVELS; level++) {
        for (guint i = 0; i < level->len; i++) {
            const struct floe_item *item = level->pdata[i];
            if (!item->is_due || floe_item_is_left_out(round->cargo, item))
                continue;
            if (floe_object_set_add(survey->seen, floe_object_id_of(item->name)) &&
                !survey->visit(survey->data, &item->file, error))
                return false;
        }
    }
    return true;
}

bool floe_ship_survey(floe_depot *depot, const floe_edition *edition, floe_reference_fn *visit,
                      void *data, GError **error)
{
    g_autoptr(GHashTable) seen = floe_object_set_new();
    return each_round(depot, edition, survey_round, &(struct survey){visit, data, seen}, error);
}

bool floe_ship_some(floe_depot *depot, const floe_edition *edition,
                    const struct floe_reference *files, size_t count, GError **error)
{
    g_autoptr(floe_cargo) cargo = floe_cargo_new(depot, edition);
    for (size_t i = 0; i < count; i++) {
        if (!floe_cargo_add(cargo, &files[i], error))
            return false;
    }
    return floe_depot_upgrade(depot, error) &&
           send_round(&(struct round){cargo, {*cargo->plain}}, NULL, error) &&
           floe_settle_own(depot, error);
}

static void remove_left_out(floe_depot *depot, json_t *statistics)
{
    for (size_t i = json_array_size(statistics); i-- > 0;) {
        const char *path = floe_json_string(json_array_get(statistics, i), "statistics-path");
        g_autofree char *name = path ? floe_pathmap_name(depot->claim.prefixes, path) : NULL;
        if (name && floe_depot_is_left_out(depot, name))
            json_array_remove(statistics, i);
    }
}

GBytes *floe_ship_metadata(floe_depot *depot, floe_edition *edition, GError **error)
{
    remove_left_out(depot, json_object_get(edition->metadata->json, "statistics"));
    remove_left_out(depot, json_object_get(edition->metadata->json, "partition-statistics"));
    struct floe_rewriter rewriter = {.prefixes = depot->claim.prefixes,
                                     .location = depot->claim.location};
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    struct floe_output output = floe_output_to_array(bytes);
    return floe_metadata_write(edition->metadata, &rewriter, &output, error)
               ? g_byte_array_free_to_bytes(g_steal_pointer(&bytes))
               : NULL;
}
