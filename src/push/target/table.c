#include "src/push/target/table.h"

#include "src/base/uri.h"
#include "src/catalog/version_names.h"
#include "src/iceberg/pathmap.h"
#include "src/push/target/overlap_check.h"

#include <inttypes.h>

#define MAX_UNRECORDED_BYTES ((size_t)4 << 20)
#define CHECKPOINT_MS 5000

/* There may be millions, so a name is kept as its id. */
struct file {
    struct floe_object_id id;
    uint64_t size;
    uint64_t recorded_size; /* in any of its lines */
    uint64_t tag;           /* as it is listed, or was written */
    uint64_t source_tag;
    uint64_t added_by;
    int64_t modified_ms;
    enum floe_stock state;
    bool is_present;
    bool is_archived;
    bool is_reached; /* kept only for an archived one */
    bool is_left_out;
    bool is_recorded;
    bool fits_record;
    bool is_resized;
    bool is_proven; /* by FLOE_MARK_WHOLE */
    /* What any of its lines says: */
    bool is_found;
    bool is_unchecked;
    bool has_tag;
    bool fits_tag;
    bool predates_record;
};

static struct file *find(const floe_depot *depot, const char *name)
{
    struct floe_object_id id = floe_object_id_of(name);
    return g_hash_table_lookup(depot->files, &id);
}

static struct file *find_or_add(floe_depot *depot, const char *name)
{
    struct file absent = {.id = floe_object_id_of(name), .state = FLOE_STOCK_ABSENT};
    struct file *file = g_hash_table_lookup(depot->files, &absent.id);
    if (!file) {
        file = g_memdup2(&absent, sizeof absent);
        g_hash_table_add(depot->files, file);
    }
    return file;
}

static struct file *add(floe_depot *depot, const char *name, uint64_t size, enum floe_stock state)
{
    struct file *file = find_or_add(depot, name);
    file->size = size;
    file->state = state;
    file->is_present = true;
    file->is_left_out = false;
    return file;
}

static void take_size(floe_depot *depot, struct file *file, uint64_t recorded_size)
{
    if (file->is_recorded && file->recorded_size != recorded_size)
        depot->has_resized_files = file->is_resized = true;
    file->is_recorded = true;
    file->recorded_size = recorded_size;
    file->fits_record |= file->is_present && file->size == recorded_size;
}

static void metadata_file_free(void *data)
{
    struct floe_metadata_file *file = data;
    g_free(file->name);
    g_free(file);
}

static void add_metadata(floe_depot *depot, const char *name, int64_t modified_ms)
{
    struct floe_metadata_file file = {g_strdup(name), modified_ms};
    g_ptr_array_add(depot->metadata_files, g_memdup2(&file, sizeof file));
}

struct metadata_folder {
    floe_depot *depot;
    const char *name;
};

static void note_metadata(void *data, const struct floe_listed_file *file)
{
    const struct metadata_folder *folder = data;
    if (strchr(file->name, '/') || !floe_is_metadata_name(file->name))
        return;
    g_autofree char *name = g_build_path("/", folder->name, file->name, NULL);
    add_metadata(folder->depot, name, file->modified_ms);
}

static bool list_metadata_in(floe_depot *depot, const char *name, GError **error)
{
    g_autofree char *folder = floe_uri_join(depot->folder, g_str_equal(name, ".") ? "" : name);
    return floe_courier_walk(depot->courier, folder, note_metadata,
                             &(struct metadata_folder){depot, name}, error);
}

bool floe_depot_list_metadata(floe_depot *depot, GError **error)
{
    g_ptr_array_set_size(depot->metadata_files, 0);
    for (guint i = 0; i < depot->watched->len; i++) {
        if (!list_metadata_in(depot, depot->watched->pdata[i], error))
            return false;
    }
    return list_metadata_in(depot, FLOE_METADATA_FOLDER, error);
}

struct survey {
    floe_depot *depot;
    GHashTable *tables;  /* a metadata file, by the folder that it lies in */
    GHashTable *claimed; /* the set of such folders that have a claim */
};

static void note_listed(void *data, const struct floe_listed_file *listed)
{
    const struct survey *survey = data;
    const char *name = listed->name;
    if (floe_is_metadata_name(name)) {
        char *folder = g_path_get_dirname(name);
        if (g_str_equal(folder, FLOE_METADATA_FOLDER))
            add_metadata(survey->depot, name, listed->modified_ms);
        g_hash_table_insert(survey->tables, folder, g_strdup(name));
    }
    if (g_str_has_suffix(name, "/" FLOE_CLAIM_FILE)) {
        g_autofree char *journal = g_path_get_dirname(name);
        g_hash_table_add(survey->claimed, g_path_get_dirname(journal));
    }
    struct file *file = add(survey->depot, name, listed->size, FLOE_STOCK_FOREIGN);
    g_autofree char *time = *listed->tag ? NULL : g_strdup_printf("%" PRId64, listed->modified_ms);
    file->tag = floe_tag_digest(time ? time : listed->tag);
    file->modified_ms = listed->modified_ms;
    file->is_archived = listed->is_archived;
    survey->depot->has_archived_files |= listed->is_archived;
}

static gboolean is_unclaimed(void *folder, void *name, void *claimed)
{
    return !g_hash_table_contains(claimed, folder);
}

/* In a catalog a table may share its name with a namespace, and so hold other pushed tables. */
static bool survey_and_claim(floe_depot *depot, const char *path, const floe_edition *edition,
                             GError **error)
{
    g_autoptr(GHashTable) tables = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GHashTable) claimed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!floe_courier_walk(depot->courier, depot->folder, note_listed,
                           &(struct survey){depot, tables, claimed}, error))
        return false;
    GHashTableIter folders;
    g_hash_table_iter_init(&folders, tables);
    for (void *folder, *name; g_hash_table_iter_next(&folders, &folder, &name);) {
        if (!g_str_equal(folder, FLOE_METADATA_FOLDER) && !g_hash_table_contains(claimed, folder))
            g_ptr_array_add(depot->strays, g_strdup(name));
    }
    if (!*path)
        g_hash_table_remove_all(claimed);
    const char *stranger = g_hash_table_find(tables, is_unclaimed, claimed);
    bool is_empty = g_hash_table_size(depot->files) == 0;
    return floe_folder_claim_take(&depot->claim, depot->courier, path, edition, is_empty, stranger,
                                  error);
}

static char *voucher(const char *name, const char *digest)
{
    return g_strconcat(digest, " ", name, NULL);
}

static char *size_voucher(const char *name, uint64_t size)
{
    return g_strdup_printf("%" PRIu64 " %s", size, name);
}

static void vouch(floe_depot *depot, const char *name, const char *digest, uint64_t size)
{
    g_hash_table_add(depot->vouched, g_strdup(name));
    g_hash_table_add(depot->vouched, voucher(name, digest));
    g_hash_table_add(depot->vouched, size_voucher(name, size));
}

/* A size that is not as claimed may be a store's copy of a file that was cut short. */
static void take_intent(void *data, const struct floe_piece *piece, const struct floe_line *line)
{
    struct file *file = find(data, line->name);
    if (file)
        file->state =
            line->size == 0 || line->size == file->size ? FLOE_STOCK_UNCHECKED : FLOE_STOCK_DAMAGED;
}

/* A file that was written twice has two lines, of which one must fit. */
static void take_record(void *data, const struct floe_piece *piece, const struct floe_line *line)
{
    floe_depot *depot = data;
    if (line->digest) {
        vouch(depot, line->name, line->digest, line->size);
        return;
    }
    struct file *file = find_or_add(depot, line->name);
    take_size(depot, file, line->size);
    file->is_proven |= line->mark == FLOE_MARK_WHOLE;
    depot->has_lost_files |= !file->is_present || file->size != line->size;
    file->is_found |= line->mark == FLOE_MARK_FOUND;
    file->is_unchecked |= line->tag == FLOE_TAG_UNCHECKED;
    file->has_tag |= line->tag > FLOE_TAG_UNCHECKED;
    file->fits_tag |= file->is_present && line->tag == file->tag;
    file->predates_record |= file->modified_ms <= piece->modified_ms;
    if (line->source_tag && (!file->source_tag || line->tag == file->tag))
        file->source_tag = line->source_tag;
    if (line->added_by)
        file->added_by = line->added_by;
}

/* Format 1 recorded no tags. There, the store's times tell what was written after its record.
 * An archived file cannot be compared, and archiving may have changed its tag. */
static enum floe_stock state_by_records(const struct file *file)
{
    if (!file->fits_record)
        return FLOE_STOCK_DAMAGED;
    if (file->fits_tag || file->is_archived)
        return FLOE_STOCK_SOUND;
    if (file->has_tag)
        return FLOE_STOCK_CHANGED;
    if (file->is_unchecked)
        return FLOE_STOCK_UNCHECKED;
    return file->predates_record ? FLOE_STOCK_SOUND : FLOE_STOCK_CHANGED;
}

static bool is_untagged(const struct file *file)
{
    return file->state == FLOE_STOCK_SOUND && !file->fits_tag && !file->is_archived;
}

static void judge_file(void *key, void *value, void *data)
{
    floe_depot *depot = data;
    struct file *file = key;
    if (!file->is_recorded || !file->is_present)
        return;
    file->state = state_by_records(file);
    depot->has_lost_files |= file->state == FLOE_STOCK_CHANGED || file->is_archived;
    depot->has_untagged_files |= is_untagged(file);
}

static void take_watch(void *data, const struct floe_piece *piece, const struct floe_line *line)
{
    floe_depot *depot = data;
    g_ptr_array_add(depot->watched, g_strdup(line->name));
    depot->recorded_watches++;
}

static void take_prune(void *data, const struct floe_piece *piece, const struct floe_line *line)
{
    floe_depot *depot = data;
    depot->has_lost_files = true;
    if (floe_wall_ms() - piece->modified_ms < FLOE_PRUNE_LEASE_MS)
        find_or_add(depot, line->name)->state = FLOE_STOCK_DOOMED;
}

static bool read_pieces(floe_depot *depot, enum floe_piece_kind kind, floe_line_fn *take,
                        GError **error)
{
    g_autoptr(GPtrArray) pieces = floe_journal_pieces(depot->journal, kind);
    return floe_journal_read(depot->journal, pieces, take, depot, error);
}

static bool read_journal(floe_depot *depot, GError **error)
{
    if (!read_pieces(depot, FLOE_PIECE_INTENT, take_intent, error) ||
        !read_pieces(depot, FLOE_PIECE_RECORD, take_record, error))
        return false;
    g_hash_table_foreach(depot->files, judge_file, depot);
    return read_pieces(depot, FLOE_PIECE_PRUNE, take_prune, error) &&
           read_pieces(depot, FLOE_PIECE_WATCH, take_watch, error);
}

/* A primary that floefs has restored has a claim too, and may be reached by any other path. */
static bool check_not_source(floe_depot *depot, const floe_edition *edition, GError **error)
{
    g_autofree char *name = floe_uri_join(FLOE_METADATA_FOLDER, floe_uri_name(edition->uri));
    g_autofree char *ours = floe_uri_folder(depot->claim.location);
    g_autofree char *theirs = floe_uri_folder(edition->metadata->location);
    if (!floe_depot_holds(depot, name) || !g_str_equal(ours, theirs))
        return true;
    return floe_apart_check_files(depot->courier, edition->uri, depot->folder, error);
}

/* The journal is listed first: any prune that the list of files misses then shows in it. */
floe_depot *floe_depot_open(floe_courier *courier, const char *path, const floe_edition *edition,
                            GError **error)
{
    g_autoptr(floe_depot) depot = g_new(floe_depot, 1);
    *depot = (floe_depot){.courier = courier,
                          .folder = floe_uri_join(courier->destination->uri, path),
                          .metadata_files = g_ptr_array_new_with_free_func(metadata_file_free),
                          .watched = g_ptr_array_new_with_free_func(g_free),
                          .strays = g_ptr_array_new_with_free_func(g_free),
                          .vouched = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .files = floe_object_set_new(),
                          .unrecorded = g_string_new(NULL),
                          .proofs = g_string_new(NULL),
                          .recorded_ms = floe_now_ms(),
                          .opened_ms = floe_now_ms()};
    if (courier->config->is_dry_run && courier->config->prunes)
        depot->foreseen = floe_object_set_new();
    if (!floe_origin_check_apart(edition->origin, edition->placement.home, courier->destination,
                                 depot->folder, error))
        return NULL;
    depot->journal = floe_journal_open(courier, depot->folder, error);
    if (!depot->journal ||
        !floe_apart_check(courier, edition->uri, edition->placement.home, depot->folder, error))
        return NULL;
    if (!survey_and_claim(depot, path, edition, error) ||
        !check_not_source(depot, edition, error) || !read_journal(depot, error))
        return NULL;
    return g_steal_pointer(&depot);
}

void floe_depot_free(floe_depot *depot)
{
    g_free(depot->folder);
    floe_folder_claim_clear(&depot->claim);
    g_clear_pointer(&depot->journal, floe_journal_free);
    g_ptr_array_unref(depot->metadata_files);
    g_ptr_array_unref(depot->watched);
    g_ptr_array_unref(depot->strays);
    g_free(depot->archived_name);
    g_hash_table_unref(depot->vouched);
    g_hash_table_unref(depot->files);
    g_string_free(depot->unrecorded, TRUE);
    g_string_free(depot->proofs, TRUE);
    g_clear_pointer(&depot->foreseen, g_hash_table_unref);
    g_free(depot);
}

enum floe_stock floe_depot_state(floe_depot *depot, const char *name, uint64_t *size)
{
    FLOE_LOCK(&depot->lock);
    const struct file *file = find(depot, name);
    if (!file)
        return FLOE_STOCK_ABSENT;
    if (size && file->is_present)
        *size = file->size;
    bool is_whole = file->state == FLOE_STOCK_SOUND && file->is_proven && !depot->has_lost_files &&
                    !depot->foreseen;
    return is_whole ? FLOE_STOCK_WHOLE : file->state;
}

uint64_t floe_depot_source_tag(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    const struct file *file = find(depot, name);
    return file ? file->source_tag : 0;
}

uint64_t floe_depot_added_by(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    const struct file *file = find(depot, name);
    return file ? file->added_by : 0;
}

bool floe_depot_knows(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    return find(depot, name);
}

bool floe_depot_holds(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    const struct file *file = find(depot, name);
    return file && file->is_present;
}

bool floe_depot_has_tag(floe_depot *depot, const char *name, const char *tag)
{
    FLOE_LOCK(&depot->lock);
    const struct file *file = find(depot, name);
    return file && file->is_present && !file->is_archived && file->tag == floe_tag_digest(tag);
}

bool floe_depot_is_resized(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    const struct file *file = find(depot, name);
    return file && file->is_resized;
}

static void record(floe_depot *depot, struct file *file, const struct floe_line *line)
{
    floe_line_append(depot->unrecorded, line);
    take_size(depot, file, line->size);
}

/* Records a file as it is now. */
static void record_tag(floe_depot *depot, struct file *file, const char *name)
{
    struct floe_line line = {.name = name,
                             .size = file->size,
                             .mark = file->is_found ? FLOE_MARK_FOUND : FLOE_MARK_NONE,
                             .tag = file->tag,
                             .source_tag = file->source_tag,
                             .added_by = file->added_by};
    record(depot, file, &line);
    file->fits_tag = true;
}

void floe_depot_note_sent(floe_depot *depot, const struct floe_line *line)
{
    FLOE_LOCK(&depot->lock);
    struct file *file = add(depot, line->name, line->size, FLOE_STOCK_WHOLE);
    file->tag = line->tag;
    file->source_tag = line->source_tag;
    file->added_by = line->added_by;
    file->is_found = file->is_archived = false;
    record_tag(depot, file, line->name);
    depot->files_sent++;
    depot->bytes_sent += line->size;
}

void floe_depot_note(floe_depot *depot, const char *name, uint64_t size)
{
    floe_depot_note_sent(depot, &(struct floe_line){.name = name, .size = size});
}

void floe_depot_note_compared(floe_depot *depot, const char *name, uint64_t source_tag)
{
    FLOE_LOCK(&depot->lock);
    struct file *file = find(depot, name);
    file->is_found |= file->state == FLOE_STOCK_FOREIGN;
    file->state = MAX(file->state, FLOE_STOCK_SOUND);
    file->is_left_out = false;
    file->source_tag = source_tag;
    record_tag(depot, file, name);
}

void floe_depot_leave_out(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    find_or_add(depot, name)->is_left_out = true;
}

bool floe_depot_is_left_out(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    const struct file *file = find(depot, name);
    return file && file->is_left_out;
}

/* A prune may have taken its files meanwhile, which only the commit finds out. */
void floe_depot_note_whole(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    struct file *file = find(depot, name);
    if (!file->is_proven)
        floe_line_append(depot->proofs,
                         &(struct floe_line){name, file->size, .mark = FLOE_MARK_WHOLE});
    file->is_proven = true;
    file->state = FLOE_STOCK_WHOLE;
}

uint64_t floe_depot_adopt(floe_depot *depot, const struct floe_line *intended)
{
    FLOE_LOCK(&depot->lock);
    struct file *file = find(depot, intended->name);
    if (!file)
        return 0;
    if (!file->is_recorded && file->state == FLOE_STOCK_UNCHECKED)
        record(depot, file,
               &(struct floe_line){intended->name, .size = file->size, .tag = FLOE_TAG_UNCHECKED});
    else if (!file->is_recorded && file->state == FLOE_STOCK_DAMAGED)
        record(depot, file, intended);
    return file->size;
}

void floe_depot_foresee(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    if (depot->foreseen)
        floe_object_set_add(depot->foreseen, floe_object_id_of(name));
    struct file *file = depot->has_archived_files ? find(depot, name) : NULL;
    if (!file || !file->is_archived || file->is_reached)
        return;
    file->is_reached = true;
    if (depot->archived_count++ == 0)
        depot->archived_name = g_strdup(name);
}

bool floe_depot_check_readable(floe_depot *depot, GError **error)
{
    FLOE_LOCK(&depot->lock);
    if (depot->archived_count == 0)
        return true;
    g_autofree char *others =
        depot->archived_count > 1
            ? g_strdup_printf(" and %" PRIu64 " more of the table's files are",
                              depot->archived_count - 1)
            : g_strdup(" is");
    return floe_fail(error, ENOMEDIUM,
                     "%s/%s%s archived, and cannot be read; move what is archived back to a "
                     "storage class that reads at once, or remove it and push again",
                     depot->folder, depot->archived_name, others);
}

void floe_depot_forget(floe_depot *depot, const char *name)
{
    FLOE_LOCK(&depot->lock);
    struct floe_object_id id = floe_object_id_of(name);
    g_hash_table_remove(depot->files, &id);
}

bool floe_depot_write_record(floe_depot *depot, GError **error)
{
    if (!floe_journal_add(depot->journal, FLOE_PIECE_RECORD, depot->unrecorded, error))
        return false;
    g_string_truncate(depot->unrecorded, 0);
    depot->recorded_ms = floe_now_ms();
    return true;
}

static GString *take_due_lines(floe_depot *depot)
{
    FLOE_LOCK(&depot->lock);
    if (floe_now_ms() - depot->recorded_ms < CHECKPOINT_MS)
        return NULL;
    GString *lines = depot->unrecorded;
    depot->unrecorded = g_string_new(NULL);
    depot->recorded_ms = INT64_MAX;
    return lines;
}

bool floe_depot_checkpoint(floe_depot *depot, GError **error)
{
    g_autoptr(GString) lines = take_due_lines(depot);
    if (!lines)
        return true;
    bool is_written = floe_journal_add(depot->journal, FLOE_PIECE_RECORD, lines, error);
    FLOE_LOCK(&depot->lock);
    depot->recorded_ms = floe_now_ms();
    return is_written;
}

static void tag_line(void *data, const struct floe_piece *piece, const struct floe_line *line)
{
    struct file *file = line->digest ? NULL : find(data, line->name);
    if (file && is_untagged(file))
        record_tag(data, file, line->name);
}

/* Only the records have the files' names. */
static bool tag_files(floe_depot *depot, GError **error)
{
    g_autoptr(GPtrArray) records = floe_journal_pieces(depot->journal, FLOE_PIECE_RECORD);
    for (guint i = 0; i < records->len; i++) {
        if (!floe_journal_read(depot->journal, &(GPtrArray){&records->pdata[i], 1}, tag_line, depot,
                               error))
            return false;
        if (depot->unrecorded->len >= MAX_UNRECORDED_BYTES &&
            !floe_depot_write_record(depot, error))
            return false;
    }
    depot->has_untagged_files = false;
    return floe_depot_write_record(depot, error);
}

bool floe_depot_upgrade(floe_depot *depot, GError **error)
{
    if (depot->courier->config->is_dry_run)
        return true;
    if (!floe_folder_claim_upgrade(&depot->claim, depot->courier, depot->folder, error))
        return false;
    depot->courier->has_claim = true;
    depot->recorded_ms = floe_now_ms();
    g_autoptr(GString) lines = g_string_new(NULL);
    while (depot->recorded_watches < depot->watched->len)
        floe_line_append(
            lines, &(struct floe_line){.name = depot->watched->pdata[depot->recorded_watches++]});
    return floe_journal_add(depot->journal, FLOE_PIECE_WATCH, lines, error) &&
           (!depot->has_untagged_files || tag_files(depot, error));
}

bool floe_depot_intend(floe_depot *depot, const GString *lines, GError **error)
{
    return (depot->unrecorded->len < MAX_UNRECORDED_BYTES ||
            floe_depot_write_record(depot, error)) &&
           floe_journal_add(depot->journal, FLOE_PIECE_INTENT, lines, error);
}

static char *digest_of(struct floe_span bytes)
{
    return g_compute_checksum_for_data(G_CHECKSUM_SHA256, bytes.data, bytes.size);
}

bool floe_depot_vouches(const floe_depot *depot, const char *name, struct floe_span bytes)
{
    g_autofree char *digest = digest_of(bytes);
    g_autofree char *key = voucher(name, digest);
    return g_hash_table_contains(depot->vouched, key);
}

bool floe_depot_has_meant(const floe_depot *depot, const char *name)
{
    return g_hash_table_contains(depot->vouched, name);
}

bool floe_depot_has_meant_size(const floe_depot *depot, const char *name, uint64_t size)
{
    g_autofree char *key = size_voucher(name, size);
    return g_hash_table_contains(depot->vouched, key);
}

bool floe_depot_fail_stale(const floe_depot *depot, GError **error)
{
    return floe_fail(error, ESTALE, "%s keeps changing under another push", depot->folder);
}

static bool create(floe_depot *depot, const char *name, struct floe_span bytes, GError **error)
{
    g_autofree char *uri = floe_uri_join(depot->folder, name);
    g_autoptr(GError) refusal = NULL;
    if (floe_courier_put(depot->courier, uri, bytes, FLOE_PUT_CREATE, &refusal))
        return true;
    if (refusal->code != EEXIST)
        return floe_fail_with(error, refusal);
    g_autoptr(GBytes) held = floe_courier_get(depot->courier, uri, error);
    return held && (floe_span_equal(floe_span_of_bytes(held), bytes) ||
                    floe_depot_fail_stale(depot, error));
}

/* The record comes before the look, and a prune's piece before its own. So of a commit and
 * a prune that overlap, at least one sees the other and gives way. */
static bool announce(floe_depot *depot, const struct floe_line *line, GError **error)
{
    floe_line_append(depot->unrecorded, line);
    enum floe_journal_news news;
    return floe_depot_write_record(depot, error) &&
           floe_journal_look(depot->journal, &news, error) &&
           (news != FLOE_JOURNAL_SHAKEN || floe_depot_fail_stale(depot, error));
}

void floe_depot_count_metadata(floe_depot *depot, uint64_t size)
{
    depot->files_sent++;
    depot->bytes_sent += size;
    if (depot->courier->config->is_dry_run)
        return;
    struct floe_traffic *traffic = &depot->courier->traffic;
    traffic->files_due++;
    traffic->bytes_due += size;
    traffic->files_sent++;
    traffic->bytes_sent += size;
}

bool floe_depot_commit(floe_depot *depot, const char *name, struct floe_span bytes, GError **error)
{
    g_autofree char *digest = digest_of(bytes);
    if (!depot->courier->config->is_dry_run &&
        !(announce(depot, &(struct floe_line){name, bytes.size, .digest = digest}, error) &&
          create(depot, name, bytes, error)))
        return false;
    vouch(depot, name, digest, bytes.size);
    floe_depot_foresee(depot, name);
    add(depot, name, bytes.size, FLOE_STOCK_WHOLE);
    add_metadata(depot, name, floe_wall_ms());
    floe_depot_count_metadata(depot, bytes.size);
    return true;
}
