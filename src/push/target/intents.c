#include "src/push/target/intents.h"

#include "src/base/uri.h"
#include "src/push/target/hadoop_commit.h"

static GPtrArray *intents_of(const floe_depot *depot, bool are_ours)
{
    GPtrArray *intents = floe_journal_pieces(depot->journal, FLOE_PIECE_INTENT);
    for (guint i = intents->len; i-- > 0;) {
        if (((const struct floe_piece *)intents->pdata[i])->is_ours != are_ours)
            g_ptr_array_remove_index_fast(intents, i);
    }
    return intents;
}

bool floe_settle_own(floe_depot *depot, GError **error)
{
    g_autoptr(GPtrArray) intents = intents_of(depot, true);
    return floe_depot_write_record(depot, error) &&
           floe_journal_remove(depot->journal, intents, error);
}

/* The files of one intent that was left behind. */
struct remains {
    floe_depot *depot;
    GPtrArray *uris;
    GArray *sizes; /* uint64_t */
};

static void add_remnant(const struct remains *remains, const char *name, uint64_t size)
{
    g_ptr_array_add(remains->uris, floe_uri_join(remains->depot->folder, name));
    g_array_append_val(remains->sizes, size);
}

static void adopt(void *data, const struct floe_piece *piece, const struct floe_line *line)
{
    const struct remains *remains = data;
    uint64_t held_size = floe_depot_adopt(remains->depot, line);
    add_remnant(remains, line->name, MAX(line->size, held_size));
}

static bool clear_file(void *data, size_t index, GError **error)
{
    const struct remains *remains = data;
    struct floe_sink *sink = remains->depot->courier->sink;
    const char *uri = remains->uris->pdata[index];
    if (sink->clear(sink, uri, g_array_index(remains->sizes, uint64_t, index), error))
        return true;
    g_prefix_error(error, "%s: clearing its abandoned uploads: ", uri);
    return false;
}

static bool clear_intent(floe_depot *depot, const GPtrArray *intent, GError **error)
{
    g_autoptr(GPtrArray) uris = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GArray) sizes = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    struct remains remains = {depot, uris, sizes};
    /* No intent names the hint, though its push may have been writing it. */
    add_remnant(&remains, FLOE_HINT_NAME, 0);
    g_autoptr(GError) cause = NULL;
    /* If it has gone, its push was alive and has ended. */
    if (!floe_journal_read(depot->journal, intent, adopt, &remains, &cause) &&
        cause->code != ESTALE)
        return floe_fail_with(error, cause);
    return floe_courier_each(depot->courier, uris->len, clear_file, &remains, error) &&
           floe_depot_write_record(depot, error) &&
           floe_journal_remove(depot->journal, intent, error);
}

bool floe_settle_all(floe_depot *depot, GError **error)
{
    g_string_append(depot->unrecorded, depot->proofs->str);
    g_string_truncate(depot->proofs, 0);
    g_autoptr(GPtrArray) left = intents_of(depot, false);
    for (guint i = 0; i < left->len; i++) {
        if (!clear_intent(depot, &(GPtrArray){&left->pdata[i], 1}, error))
            return false;
    }
    return floe_settle_own(depot, error) && floe_journal_tidy(depot->journal, error);
}
