#include "src/push/target/worklist.h"

#include "src/base/log.h"
#include "src/base/uri.h"
#include "src/iceberg/pathmap.h"
#include "src/push/target/copy.h"

#include <malloc.h>

/* Past this, a manifest is fetched again for its rewrite. */
#define MAX_KEPT_BYTES ((size_t)4 << 20)
/* The memory that work on a file takes, for each of its bytes. */
#define MEMORY_FACTOR 4
/* And for each row of a position delete file, which packs thousands into a few bytes. */
#define BYTES_PER_ROW 24
/* A list's size is not recorded anywhere. */
#define GUESSED_BYTES ((uint64_t)128 << 10)
#define MANY_ITEMS 20000

static void item_free(void *data)
{
    struct floe_item *item = data;
    g_free((char *)item->file.path);
    g_free(item->name);
    g_clear_pointer(&item->original, g_bytes_unref);
    floe_rewritten_clear(&item->rewritten);
    g_free(item);
}

floe_cargo *floe_cargo_new(floe_depot *depot, const floe_edition *edition)
{
    floe_cargo cargo = {depot,
                        edition,
                        PTHREAD_MUTEX_INITIALIZER,
                        .items = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, item_free),
                        .plain = g_ptr_array_new(),
                        .deletes = g_ptr_array_new(),
                        .manifests = g_ptr_array_new(),
                        .lists = g_ptr_array_new()};
    return g_memdup2(&cargo, sizeof cargo);
}

void floe_cargo_free(floe_cargo *cargo)
{
    g_hash_table_unref(cargo->items);
    g_ptr_array_unref(cargo->plain);
    g_ptr_array_unref(cargo->deletes);
    g_ptr_array_unref(cargo->manifests);
    g_ptr_array_unref(cargo->lists);
    g_free(cargo);
}

static void drop_all(floe_cargo *cargo, GPtrArray *items)
{
    for (guint i = 0; i < items->len; i++)
        g_hash_table_remove(cargo->items, ((struct floe_item *)items->pdata[i])->name);
    g_ptr_array_set_size(items, 0);
}

void floe_cargo_drop_leaves(floe_cargo *cargo)
{
    bool are_many = cargo->plain->len + cargo->deletes->len > MANY_ITEMS;
    drop_all(cargo, cargo->plain);
    drop_all(cargo, cargo->deletes);
    /* The next manifest is scanned on another thread, which cannot reuse this one's memory. */
    if (are_many)
        malloc_trim(0);
}

static GPtrArray *queue_for(const floe_cargo *cargo, enum floe_file_kind kind)
{
    if (kind == FLOE_FILE_PLAIN)
        return cargo->plain;
    if (kind == FLOE_FILE_LIST)
        return cargo->lists;
    return kind == FLOE_FILE_MANIFEST ? cargo->manifests : cargo->deletes;
}

static bool enqueue(floe_cargo *cargo, const struct floe_reference *file, const char *name,
                    bool is_due, GError **error)
{
    FLOE_LOCK(&cargo->lock);
    struct floe_item *known = g_hash_table_lookup(cargo->items, name);
    if (known && known->file.kind != file->kind)
        return floe_fail(error, EBADMSG, "damaged: %s is named as two kinds of file", file->path);
    if (known) {
        if (known->file.added_by != file->added_by || known->file.size != file->size)
            known->file.is_ambiguous = true;
        return true;
    }
    struct floe_item *item = g_new(struct floe_item, 1);
    *item = (struct floe_item){.file = *file, .name = g_strdup(name), .is_due = is_due};
    item->file.path = g_strdup(file->path);
    g_hash_table_insert(cargo->items, item->name, item);
    g_ptr_array_add(queue_for(cargo, file->kind), item);
    return true;
}

/* A snapshot may add a path that the depot holds, and mean other bytes by it. */
static bool is_added_anew(floe_depot *depot, const struct floe_reference *file, const char *name)
{
    uint64_t recorded = floe_depot_added_by(depot, name);
    return file->is_added || (recorded && file->added_by && recorded != (uint64_t)file->added_by);
}

bool floe_cargo_add(void *data, const struct floe_reference *file, GError **error)
{
    floe_cargo *cargo = data;
    g_autofree char *name = floe_pathmap_name(cargo->depot->claim.prefixes, file->path);
    if (!*name || floe_uri_below(name, FLOE_JOURNAL_FOLDER))
        return floe_fail(error, ENOTSUP, "%s has a name that a target keeps for itself",
                         file->path);
    floe_depot_foresee(cargo->depot, name);
    uint64_t size = 0;
    enum floe_stock state = floe_depot_state(cargo->depot, name, &size);
    if (state == FLOE_STOCK_DOOMED)
        return floe_fail(error, EBUSY, "%s/%s is being pruned; try again in ten minutes",
                         cargo->depot->folder, name);
    bool is_added = state >= FLOE_STOCK_SOUND && is_added_anew(cargo->depot, file, name);
    if (file->kind == FLOE_FILE_PLAIN) {
        return (state >= FLOE_STOCK_SOUND && size == file->size && !is_added) ||
               enqueue(cargo, file, name, state < FLOE_STOCK_FOREIGN, error);
    }
    /* Only its rewrite tells a manifest what to record about a delete file. */
    bool is_needed =
        state < FLOE_STOCK_WHOLE || is_added || queue_for(cargo, file->kind) == cargo->deletes;
    return !is_needed || enqueue(cargo, file, name, state < FLOE_STOCK_UNCHECKED, error);
}

/* What a file in the target adds was compared before that file was sent. */
static bool add_named_before(void *cargo, const struct floe_reference *file, GError **error)
{
    struct floe_reference old = *file;
    old.is_added = false;
    return floe_cargo_add(cargo, &old, error);
}

static floe_share take_share(const floe_cargo *cargo, const struct floe_item *item)
{
    uint64_t size = CLAMP(item->file.size, GUESSED_BYTES, FLOE_FILE_MAX_BYTES);
    enum floe_file_kind kind = item->file.kind;
    bool has_rows = kind == FLOE_FILE_PARQUET_DELETES || kind == FLOE_FILE_AVRO_DELETES;
    uint64_t rows = has_rows ? MIN(item->file.entries, UINT32_MAX) : 0;
    return floe_share_take(cargo->depot->courier, size * MEMORY_FACTOR + rows * BYTES_PER_ROW);
}

static bool blame(const struct floe_item *item, GError **error)
{
    g_prefix_error(error, "%s: ", item->file.path);
    return false;
}

static GBytes *fetch(const floe_cargo *cargo, struct floe_item *item, GError **error)
{
    g_auto(floe_original) original = FLOE_ORIGINAL_INIT;
    if (!floe_original_open(&original, cargo->edition, &item->file, error))
        return NULL;
    GBytes *bytes = floe_get_whole(&original.object, FLOE_FILE_MAX_BYTES, error);
    if (!bytes)
        g_prefix_error(error, "%s: ", original.label);
    item->source_tag = floe_tag_digest(floe_original_tag(&original));
    return bytes;
}

static void keep(floe_cargo *cargo, struct floe_item *item, GBytes *bytes)
{
    FLOE_LOCK(&cargo->lock);
    if (!item->is_due || cargo->kept_bytes + g_bytes_get_size(bytes) > MAX_KEPT_BYTES)
        return;
    cargo->kept_bytes += g_bytes_get_size(bytes);
    item->original = g_bytes_ref(bytes);
}

static GBytes *take_kept(floe_cargo *cargo, struct floe_item *item)
{
    FLOE_LOCK(&cargo->lock);
    cargo->kept_bytes -= g_bytes_get_size(item->original);
    return g_steal_pointer(&item->original);
}

bool floe_item_scan(floe_cargo *cargo, struct floe_item *item, GError **error)
{
    g_auto(floe_share) share = take_share(cargo, item);
    g_autoptr(GBytes) bytes = fetch(cargo, item, error);
    if (!bytes)
        return false;
    floe_reference_fn *add = item->is_due ? floe_cargo_add : add_named_before;
    if (!floe_file_scan(&item->file, floe_span_of_bytes(bytes), add, cargo, error))
        return blame(item, error);
    keep(cargo, item, bytes);
    item->rewritten.size = g_bytes_get_size(bytes);
    return true;
}

struct rewrite {
    floe_cargo *cargo;
    bool names_resized;
};

/* The size in the target is the truth, whichever floefs wrote the file. */
static bool describe(void *data, const char *recorded, struct floe_rewritten *rewritten,
                     GError **error)
{
    struct rewrite *rewrite = data;
    floe_cargo *cargo = rewrite->cargo;
    g_autofree char *name = floe_pathmap_name(cargo->depot->claim.prefixes, recorded);
    rewrite->names_resized |= floe_depot_is_resized(cargo->depot, name);
    const struct floe_item *item = g_hash_table_lookup(cargo->items, name);
    if (item) {
        *rewritten = item->rewritten;
        rewritten->first_path = g_strdup(rewritten->first_path);
        rewritten->last_path = g_strdup(rewritten->last_path);
    }
    return floe_depot_state(cargo->depot, name, &rewritten->size) >= FLOE_STOCK_SOUND ||
           floe_fail(error, EIO, "%s has not been sent", recorded);
}

static bool refuse_foreign(const char *uri, GError **error)
{
    return floe_fail(
        error, EEXIST,
        "%s is another file, which floefs did not write; remove it, or choose another target", uri);
}

static bool refuse_replaced(const struct floe_item *item, GError **error)
{
    return floe_fail(error, EEXIST,
                     "%s has been replaced by another file since it was pushed; compact the table "
                     "and give --history current, or choose another target",
                     item->file.path);
}

/* Corrects the progress, for a file that a comparison has shown to be due or not to be. */
static void set_due(const floe_cargo *cargo, struct floe_item *item, bool is_due)
{
    struct floe_traffic *traffic = &cargo->depot->courier->traffic;
    if (item->is_due == is_due)
        return;
    item->is_due = is_due;
    traffic->files_due += is_due ? 1 : -UINT64_C(1);
    traffic->bytes_due += is_due ? item->file.size : -item->file.size;
}

static void note_sent(floe_depot *depot, const struct floe_item *item, uint64_t size,
                      const char *tag)
{
    struct floe_line line = {.name = item->name,
                             .size = size,
                             .tag = floe_tag_digest(tag),
                             .source_tag = item->source_tag,
                             .added_by = (uint64_t)item->file.added_by};
    floe_depot_note_sent(depot, &line);
}

/* Files above it record its size, so one that a rival has written meanwhile is never replaced. */
static bool store(floe_cargo *cargo, const struct floe_item *item, struct floe_span bytes,
                  char **tag, GError **error)
{
    floe_courier *courier = cargo->depot->courier;
    g_autofree char *uri = floe_uri_join(cargo->depot->folder, item->name);
    enum floe_stock state = floe_depot_state(cargo->depot, item->name, NULL);
    g_autoptr(GError) refusal = NULL;
    floe_courier_pace(courier, bytes.size);
    bool is_new = state == FLOE_STOCK_ABSENT || state == FLOE_STOCK_FOREIGN;
    if (floe_courier_put_tagged(courier, uri, bytes, is_new ? FLOE_PUT_CREATE : FLOE_PUT_REPLACE,
                                tag, &refusal))
        return true;
    if (refusal->code != EEXIST)
        return floe_fail_with(error, refusal);
    g_autoptr(GBytes) held = floe_courier_get(courier, uri, error);
    if (!held || floe_span_equal(floe_span_of_bytes(held), bytes))
        return held;
    return state == FLOE_STOCK_FOREIGN ? refuse_foreign(uri, error)
                                       : floe_depot_fail_stale(cargo->depot, error);
}

/* A file that is read twice must be what its scan saw; one that is read once is scanned now. */
static bool check_original(const floe_cargo *cargo, const struct floe_item *item,
                           struct floe_span bytes, GError **error)
{
    if (queue_for(cargo, item->file.kind) != cargo->deletes)
        return bytes.size == item->rewritten.size ||
               floe_fail(error, ESTALE, "it changed while it was being read");
    return bytes.size >= item->file.size || floe_file_scan(&item->file, bytes, NULL, NULL, error);
}

static bool compare_rewritten(floe_depot *depot, const struct floe_item *item,
                              struct floe_span bytes, bool *is_same, GError **error)
{
    g_autofree char *uri = floe_uri_join(depot->folder, item->name);
    g_autoptr(GBytes) held = floe_courier_get(depot->courier, uri, error);
    *is_same = held && floe_span_equal(floe_span_of_bytes(held), bytes);
    return held;
}

/* Whether a snapshot adds a file that is held, and the source may have other bytes for it now. */
static bool may_be_replaced(floe_depot *depot, const struct floe_item *item)
{
    if (!is_added_anew(depot, &item->file, item->name))
        return false;
    uint64_t recorded = floe_depot_source_tag(depot, item->name);
    if (recorded && item->source_tag)
        return recorded != item->source_tag;
    /* Another build may have compressed it otherwise, so its bytes alone prove nothing. */
    return item->file.kind != FLOE_FILE_MANIFEST && item->file.kind != FLOE_FILE_LIST;
}

static bool is_in_doubt(enum floe_stock state)
{
    return state == FLOE_STOCK_CHANGED || state == FLOE_STOCK_UNCHECKED;
}

/* Decides whether a rewritten file is due. A sound one is, if it records the old size of a file
 * that was lost. */
static bool review_rewritten(floe_cargo *cargo, struct floe_item *item, struct floe_span bytes,
                             bool names_resized, GError **error)
{
    floe_depot *depot = cargo->depot;
    enum floe_stock state = floe_depot_state(depot, item->name, NULL);
    bool is_sound = state >= FLOE_STOCK_SOUND;
    if (is_sound ? !names_resized && !may_be_replaced(depot, item) : !is_in_doubt(state))
        return true;
    bool is_same;
    if (!compare_rewritten(depot, item, bytes, &is_same, error))
        return false;
    if (is_same)
        floe_depot_note_compared(depot, item->name, item->source_tag);
    else if (is_sound && !names_resized)
        return refuse_replaced(item, error);
    set_due(cargo, item, !is_same);
    return true;
}

static bool send_rewritten(floe_cargo *cargo, struct floe_item *item, GError **error)
{
    floe_depot *depot = cargo->depot;
    g_auto(floe_share) share = take_share(cargo, item);
    g_autoptr(GBytes) original =
        item->original ? take_kept(cargo, item) : fetch(cargo, item, error);
    if (!original)
        return false;
    struct floe_span bytes = floe_span_of_bytes(original);
    struct rewrite rewrite = {cargo, false};
    struct floe_rewriter rewriter = {depot->claim.prefixes, depot->claim.location, describe,
                                     &rewrite, .compresses = true};
    g_autoptr(GByteArray) result = g_byte_array_new();
    struct floe_output output = floe_output_to_array(result);
    if (!check_original(cargo, item, bytes, error) ||
        !floe_file_rewrite(item->file.kind, bytes, &rewriter, &output, &item->rewritten, error))
        return blame(item, error);
    if (!review_rewritten(cargo, item, floe_span_of_array(result), rewrite.names_resized, error))
        return false;
    if (!item->is_due)
        return true;
    g_autofree char *tag = NULL;
    if (!store(cargo, item, floe_span_of_array(result), &tag, error))
        return false;
    note_sent(depot, item, result->len, tag);
    depot->courier->traffic.bytes_due += result->len - item->file.size;
    depot->courier->traffic.bytes_sent += result->len;
    return true;
}

/* Decides whether a plain file that is there is due. A sound one comes here if a snapshot adds it
 * anew, or claims another size, as is sometimes done wrongly. A foreign one may have been put
 * there to spare the first push its copy. */
static bool review_plain(floe_cargo *cargo, struct floe_item *item, floe_original *original,
                         const char *uri, GError **error)
{
    floe_depot *depot = cargo->depot;
    uint64_t size = 0;
    enum floe_stock state = floe_depot_state(depot, item->name, &size);
    if (state >= FLOE_STOCK_SOUND) {
        if (!floe_copy_measure(original, error))
            return false;
        item->source_tag = floe_tag_digest(floe_original_tag(original));
        if (original->object.size != size)
            return refuse_replaced(item, error);
        if (!may_be_replaced(depot, item))
            return true;
    }
    bool is_same = false;
    if (!floe_copy_compare(depot->courier, original, uri, &is_same, error))
        return false;
    uint64_t recorded = floe_depot_source_tag(depot, item->name);
    item->source_tag = floe_tag_digest(floe_original_tag(original));
    if (is_same)
        floe_depot_note_compared(depot, item->name, item->source_tag);
    else if (state == FLOE_STOCK_FOREIGN)
        return refuse_foreign(uri, error);
    else if (state >= FLOE_STOCK_SOUND)
        return refuse_replaced(item, error);
    else if (recorded && item->source_tag && recorded != item->source_tag)
        return floe_fail(error, EEXIST,
                         "%s and its source have both changed since it was pushed, and differ; if "
                         "the source's is right, remove it and push again",
                         uri);
    set_due(cargo, item, !is_same);
    return true;
}

static bool copy_plain(floe_cargo *cargo, struct floe_item *item, GError **error)
{
    floe_depot *depot = cargo->depot;
    g_autofree char *uri = floe_uri_join(depot->folder, item->name);
    g_auto(floe_original) original = FLOE_ORIGINAL_INIT;
    if (!floe_original_open(&original, cargo->edition, &item->file, error))
        return false;
    if (floe_depot_state(depot, item->name, NULL) >= FLOE_STOCK_CHANGED &&
        !review_plain(cargo, item, &original, uri, error))
        return false;
    if (!item->is_due)
        return true;
    uint64_t size;
    g_autofree char *tag = NULL;
    if (!floe_copy_file(depot->courier, &original, uri, &size, &tag, error))
        return false;
    item->source_tag = floe_tag_digest(floe_original_tag(&original));
    note_sent(depot, item, size, tag);
    return true;
}

/* A file that the source has lost fails a version only if rows depend on it, and the target has
 * no copy to go on with. */
static bool send_plain(floe_cargo *cargo, struct floe_item *item, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (copy_plain(cargo, item, &cause))
        return true;
    /* A checksum of several parts fails only once they have all been read. */
    if (cause->code == EILSEQ) {
        g_clear_error(&cause);
        if (copy_plain(cargo, item, &cause))
            return true;
    }
    if (cause->code != ENOENT)
        return floe_fail_with(error, cause);
    if (!item->is_due && floe_depot_state(cargo->depot, item->name, NULL) >= FLOE_STOCK_UNCHECKED)
        return true;
    if (!item->file.is_optional)
        return floe_fail_with(error, cause);
    floe_log_at(FLOE_LOG_WARNING, "statistics are left out: %s", cause->message);
    floe_depot_leave_out(cargo->depot, item->name);
    set_due(cargo, item, false);
    return true;
}

bool floe_item_is_left_out(floe_cargo *cargo, const struct floe_item *item)
{
    if (!item->file.is_optional)
        return false;
    g_auto(floe_original) original = FLOE_ORIGINAL_INIT;
    g_autoptr(GError) cause = NULL;
    if (floe_original_open(&original, cargo->edition, &item->file, &cause))
        floe_copy_measure(&original, &cause);
    if (!g_error_matches(cause, FLOE_ERROR, ENOENT))
        return false;
    floe_depot_leave_out(cargo->depot, item->name);
    return true;
}

/* A list or a manifest that is there has been scanned, and needs no more as a rule. */
static bool send_parent(floe_cargo *cargo, struct floe_item *item, GError **error)
{
    bool is_settled = floe_depot_state(cargo->depot, item->name, NULL) >= FLOE_STOCK_SOUND &&
                      !cargo->depot->has_resized_files && !may_be_replaced(cargo->depot, item);
    if (!is_settled && !send_rewritten(cargo, item, error))
        return false;
    floe_depot_note_whole(cargo->depot, item->name);
    return true;
}

static bool send_by_kind(floe_cargo *cargo, struct floe_item *item, GError **error)
{
    enum floe_file_kind kind = item->file.kind;
    if (kind == FLOE_FILE_LIST || kind == FLOE_FILE_MANIFEST)
        return send_parent(cargo, item, error);
    if (kind != FLOE_FILE_PLAIN)
        return send_rewritten(cargo, item, error);
    return send_plain(cargo, item, error);
}

bool floe_item_send(floe_cargo *cargo, struct floe_item *item, GError **error)
{
    if (!send_by_kind(cargo, item, error))
        return false;
    cargo->depot->courier->traffic.files_sent += item->is_due;
    return floe_depot_checkpoint(cargo->depot, error);
}
