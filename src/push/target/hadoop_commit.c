#include "src/push/target/hadoop_commit.h"

#include "src/base/uri.h"

#include <inttypes.h>

/* A pusher that is overtaken this often leaves the hint to those that overtake it. */
#define MAX_HINT_WRITES 8

void floe_head_clear(floe_head *head)
{
    g_clear_pointer(&head->bytes, g_bytes_unref);
}

char *floe_release_name(uint64_t number)
{
    return g_strdup_printf(FLOE_METADATA_FOLDER "/v%" PRIu64 ".metadata.json", number);
}

uint64_t floe_release_number(const char *name)
{
    uint64_t number = (uint64_t)MAX(floe_metadata_number(floe_uri_name(name)), 0);
    g_autofree char *ours = floe_release_name(number);
    return g_str_equal(name, ours) ? number : 0;
}

static bool refuse_commit(const floe_depot *depot, const char *name, GError **error)
{
    return floe_fail(error, EEXIST,
                     "someone else has committed to %s (%s), so it is no longer a replica; "
                     "choose another target",
                     depot->folder, floe_uri_name(name));
}

static bool find_highest(const floe_depot *depot, uint64_t *highest, GError **error)
{
    *highest = 0;
    for (guint i = 0; i < depot->metadata_files->len; i++) {
        const struct floe_metadata_file *file = depot->metadata_files->pdata[i];
        uint64_t number = floe_release_number(file->name);
        if (number == 0)
            return refuse_commit(depot, file->name, error);
        *highest = MAX(*highest, number);
    }
    return true;
}

static GBytes *read_file(const floe_depot *depot, const char *name, GError **error)
{
    g_autofree char *uri = floe_uri_join(depot->folder, name);
    return floe_courier_get(depot->courier, uri, error);
}

/* Whoever else commits leaves a file that parses, and has the version before in its log. */
static bool has_log(const floe_metadata *metadata)
{
    return json_array_size(json_object_get(metadata->json, "metadata-log")) > 0;
}

static bool is_damaged(const floe_depot *depot, const char *name, GBytes *bytes)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(floe_metadata) metadata = floe_metadata_parse(floe_span_of_bytes(bytes), &cause);
    if (floe_depot_has_meant_size(depot, name, g_bytes_get_size(bytes)))
        return !metadata || !has_log(metadata);
    return !metadata && cause->code == EBADMSG && floe_depot_has_meant(depot, name);
}

static bool is_watched(const floe_depot *depot, const char *folder)
{
    return g_ptr_array_find_with_equal_func(depot->watched, folder, g_str_equal, NULL);
}

/* Versions of format 1 kept write.metadata.path, which sends a writer's commits there. */
static void watch_metadata_folder(floe_depot *depot, GBytes *bytes)
{
    static const char key[] = "write.metadata.path";
    struct floe_span text = floe_span_of_bytes(bytes);
    if (!memmem(text.data, text.size, key, strlen(key)))
        return;
    g_autoptr(GError) cause = NULL;
    g_autoptr(floe_metadata) metadata = floe_metadata_parse(text, &cause);
    const char *path = metadata ? metadata->metadata_folder : NULL;
    const char *below = path ? floe_uri_below(path, depot->claim.location) : NULL;
    if (!below || g_str_equal(below, FLOE_METADATA_FOLDER) || floe_uri_climbs(below))
        return;
    const char *folder = *below ? below : ".";
    if (!is_watched(depot, folder))
        g_ptr_array_add(depot->watched, g_strdup(folder));
}

/* The version that named a folder need not be the head, so any commit to this table counts. */
static bool check_stray(floe_depot *depot, const char *name, GError **error)
{
    if (floe_depot_state(depot, name, NULL) != FLOE_STOCK_FOREIGN)
        return true;
    g_autofree char *folder = g_path_get_dirname(name);
    if (is_watched(depot, folder))
        return refuse_commit(depot, name, error);
    g_autoptr(GError) cause = NULL;
    g_autoptr(GBytes) bytes = read_file(depot, name, &cause);
    if (!bytes)
        return cause->code == ENOENT || floe_fail_with(error, cause);
    g_autoptr(floe_metadata) metadata = floe_metadata_parse(floe_span_of_bytes(bytes), &cause);
    if (metadata && g_str_equal(metadata->uuid, depot->claim.uuid) && has_log(metadata))
        return refuse_commit(depot, name, error);
    return true;
}

static bool check_strays(floe_depot *depot, GError **error)
{
    for (guint i = 0; i < depot->strays->len; i++) {
        if (!check_stray(depot, depot->strays->pdata[i], error))
            return false;
    }
    g_ptr_array_set_size(depot->strays, 0);
    return true;
}

bool floe_release_read_head(floe_depot *depot, floe_head *head, GError **error)
{
    if (!find_highest(depot, &head->number, error))
        return false;
    if (head->number == 0)
        return true;
    g_autofree char *name = floe_release_name(head->number);
    g_autoptr(GError) cause = NULL;
    head->bytes = read_file(depot, name, &cause);
    if (!head->bytes)
        return cause->code == ENOENT ? floe_depot_fail_stale(depot, error)
                                     : floe_fail_with(error, cause);
    if (floe_depot_vouches(depot, name, floe_span_of_bytes(head->bytes))) {
        watch_metadata_folder(depot, head->bytes);
        return check_strays(depot, error);
    }
    if (is_damaged(depot, name, head->bytes)) {
        floe_head_clear(head);
        return check_strays(depot, error);
    }
    /* Another push may have recorded it since the journal was read. */
    enum floe_journal_news news;
    return floe_journal_look(depot->journal, &news, error) &&
           (news == FLOE_JOURNAL_SAME ? refuse_commit(depot, name, error)
                                      : floe_depot_fail_stale(depot, error));
}

static int64_t sequence_of(const floe_metadata *metadata)
{
    return floe_json_integer(metadata->json, "last-sequence-number", 0);
}

/* Writers' clocks differ, so the time decides only between commits that add no snapshot. */
static int compare_states(const floe_metadata *one, const floe_metadata *other)
{
    if (sequence_of(one) != sequence_of(other))
        return sequence_of(one) < sequence_of(other) ? -1 : 1;
    return (one->updated_ms > other->updated_ms) - (one->updated_ms < other->updated_ms);
}

bool floe_release_check_order(const floe_depot *depot, const floe_head *head,
                              const floe_metadata *metadata, GError **error)
{
    if (!head->bytes)
        return true;
    g_autoptr(floe_metadata) held = floe_metadata_parse(floe_span_of_bytes(head->bytes), error);
    if (!held)
        return false;
    return compare_states(metadata, held) >= 0 ||
           floe_fail(
               error, ERANGE,
               "%s holds a later version than the source; to take it back, give --at %" PRId64,
               depot->folder, metadata->snapshot_id);
}

bool floe_release_goes_back(const floe_head *head, const floe_metadata *metadata)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(floe_metadata) held =
        head->bytes ? floe_metadata_parse(floe_span_of_bytes(head->bytes), &cause) : NULL;
    if (!held)
        return false;
    int order = compare_states(metadata, held);
    return order < 0 || (order == 0 && metadata->snapshot_id != held->snapshot_id);
}

bool floe_release_is_hinted(const floe_depot *depot, uint64_t number)
{
    g_autofree char *digits = g_strdup_printf("%" PRIu64, number);
    g_autoptr(GBytes) hint = read_file(depot, FLOE_HINT_NAME, NULL);
    return hint && floe_span_equal(floe_span_of_bytes(hint), floe_span_of_string(digits));
}

/* The hint cannot be written on a condition, so whoever writes it looks afterwards for a
 * version whose own hint this one may have replaced. */
static bool write_hint(floe_depot *depot, uint64_t number, GError **error)
{
    g_autofree char *uri = floe_uri_join(depot->folder, FLOE_HINT_NAME);
    for (int i = 0; i < MAX_HINT_WRITES; i++) {
        g_autofree char *digits = g_strdup_printf("%" PRIu64, number);
        uint64_t highest;
        if (!floe_courier_put(depot->courier, uri, floe_span_of_string(digits), FLOE_PUT_REPLACE,
                              error) ||
            !floe_depot_list_metadata(depot, error) || !find_highest(depot, &highest, error))
            return false;
        if (highest <= number)
            break;
        number = highest;
    }
    return true;
}

bool floe_release_check_highest(floe_depot *depot, uint64_t number, GError **error)
{
    uint64_t highest;
    return floe_depot_list_metadata(depot, error) && find_highest(depot, &highest, error) &&
           (highest == number || floe_depot_fail_stale(depot, error));
}

/* A damaged head gets its own bytes back; any others take the next number. */
static bool write_version(floe_depot *depot, floe_head *head, struct floe_span bytes,
                          GError **error)
{
    g_autofree char *name = floe_release_name(head->number);
    if (!head->bytes && floe_depot_vouches(depot, name, bytes)) {
        g_autofree char *uri = floe_uri_join(depot->folder, name);
        floe_depot_foresee(depot, name);
        floe_depot_count_metadata(depot, bytes.size);
        return depot->courier->config->is_dry_run ||
               floe_courier_put(depot->courier, uri, bytes, FLOE_PUT_REPLACE, error);
    }
    g_autofree char *next = floe_release_name(head->number + 1);
    /* The next number may be free only because another pusher has passed it and pruned it. */
    if (!floe_release_check_highest(depot, head->number, error) ||
        !floe_depot_commit(depot, next, bytes, error))
        return false;
    head->number++;
    return true;
}

bool floe_release_publish(floe_depot *depot, floe_head *head, GBytes *bytes, GError **error)
{
    bool is_new = !head->bytes || !g_bytes_equal(head->bytes, bytes);
    if (is_new && !write_version(depot, head, floe_span_of_bytes(bytes), error))
        return false;
    floe_head_clear(head);
    head->bytes = g_bytes_ref(bytes);
    return depot->courier->config->is_dry_run ||
           (!is_new && floe_release_is_hinted(depot, head->number)) ||
           write_hint(depot, head->number, error);
}
