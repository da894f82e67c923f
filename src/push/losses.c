#include "src/push/losses.h"

#include "src/base/retention.h"
#include "src/base/text.h"
#include "src/base/thread.h"

struct table {
    char *path;
    char *group;
    char *uuid; /* NULL until a version has been loaded */
    uint64_t rows;
    uint64_t bytes;
    int64_t mature_ms; /* from when its loss counts */
    int64_t lost_ms;
};

struct floe_losses {
    GHashTable *listed; /* struct table, by path */
    GPtrArray *lost;
    bool has_listed;
    int64_t longest_retain_ms; /* that has been asked about */
};

static void table_free(void *data)
{
    struct table *table = data;
    g_free(table->path);
    g_free(table->group);
    g_free(table->uuid);
    g_free(table);
}

floe_losses *floe_losses_new(void)
{
    floe_losses losses = {.listed =
                              g_hash_table_new_full(g_str_hash, g_str_equal, NULL, table_free),
                          .lost = g_ptr_array_new_with_free_func(table_free)};
    return g_memdup2(&losses, sizeof losses);
}

void floe_losses_free(floe_losses *losses)
{
    g_hash_table_unref(losses->listed);
    g_ptr_array_unref(losses->lost);
    g_free(losses);
}

static struct table *add(floe_losses *losses, const char *path, const char *group)
{
    struct table *table = g_new(struct table, 1);
    *table =
        (struct table){.path = g_strdup(path),
                       .group = g_strdup(group),
                       .mature_ms = losses->has_listed ? floe_now_ms() + FLOE_TEMPORARY_MS : 0};
    g_hash_table_insert(losses->listed, table->path, table);
    return table;
}

/* Takes a table that is no longer among the listed ones. */
static void lose(floe_losses *losses, struct table *table)
{
    table->lost_ms = floe_now_ms();
    if (table->lost_ms >= table->mature_ms)
        g_ptr_array_add(losses->lost, table);
    else
        table_free(table);
}

void floe_losses_note_listing(floe_losses *losses, const GPtrArray *entries, GPtrArray *groups)
{
    g_autoptr(GHashTable) paths = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < entries->len; i++) {
        const struct floe_catalog_entry *entry = entries->pdata[i];
        g_hash_table_add(paths, entry->path);
        if (!g_hash_table_contains(losses->listed, entry->path))
            add(losses, entry->path, entry->group);
    }
    losses->has_listed = true;
    GHashTableIter tables;
    g_hash_table_iter_init(&tables, losses->listed);
    for (void *path, *value; g_hash_table_iter_next(&tables, &path, &value);) {
        struct table *table = value;
        if (g_hash_table_contains(paths, path))
            continue;
        g_hash_table_iter_steal(&tables);
        if (table->group && groups->len > 0 &&
            !g_ptr_array_find_with_equal_func(groups, table->group, g_str_equal, NULL))
            table_free(table);
        else
            lose(losses, table);
    }
}

/* A table that is back, under any name, is as old as it was. One that has been made anew makes up
 * for the old one once it has half of its rows. */
static void note_return(floe_losses *losses, struct table *table)
{
    for (guint i = losses->lost->len; i-- > 0;) {
        const struct table *lost = losses->lost->pdata[i];
        bool is_same = *table->uuid && g_strcmp0(lost->uuid, table->uuid) == 0;
        bool is_rebuilt =
            g_str_equal(lost->path, table->path) && table->rows >= lost->rows - lost->rows / 2;
        if (!is_same && !is_rebuilt)
            continue;
        table->mature_ms = MIN(table->mature_ms, lost->mature_ms);
        g_ptr_array_remove_index_fast(losses->lost, i);
    }
}

void floe_losses_note_table(floe_losses *losses, const char *path, const floe_metadata *metadata)
{
    struct table *table = g_hash_table_lookup(losses->listed, path);
    if (!table)
        return;
    if (table->uuid && !g_str_equal(table->uuid, metadata->uuid)) {
        struct table *old = table;
        g_hash_table_steal(losses->listed, path);
        table = add(losses, path, old->group);
        lose(losses, old);
    }
    floe_text_set(&table->uuid, metadata->uuid);
    table->rows = floe_metadata_summary(metadata, "total-records");
    table->bytes = floe_metadata_summary(metadata, "total-files-size");
    note_return(losses, table);
}

static gboolean is_at(const void *table, const void *path)
{
    return g_str_equal(((const struct table *)table)->path, path);
}

unsigned floe_losses_count_held(floe_losses *losses, int64_t retain_ms)
{
    losses->longest_retain_ms = MAX(losses->longest_retain_ms, retain_ms);
    struct floe_table_sum lost = {0}, kept = {0};
    for (guint i = losses->lost->len; i-- > 0;) {
        const struct table *table = losses->lost->pdata[i];
        int64_t age_ms = floe_now_ms() - table->lost_ms;
        if (age_ms < retain_ms) {
            lost.count++;
            lost.bytes += (double)table->bytes;
        } else if (age_ms >= losses->longest_retain_ms) {
            g_ptr_array_remove_index_fast(losses->lost, i);
        }
    }
    if (lost.count == 0)
        return 0;
    GHashTableIter tables;
    g_hash_table_iter_init(&tables, losses->listed);
    for (void *path, *value; g_hash_table_iter_next(&tables, &path, &value);) {
        if (g_ptr_array_find_with_equal_func(losses->lost, path, is_at, NULL))
            continue;
        kept.count++;
        kept.bytes += (double)((const struct table *)value)->bytes;
    }
    return floe_loss_is_much(lost, kept) ? (unsigned)lost.count : 0;
}
