#include "src/replica/follower.h"

#include "base/latch.h"
#include "base/log.h"
#include "src/replica/copier.h"
#include "src/replica/health.h"

#include <inttypes.h>

#define MAX_LOADS 64
#define POLLED_SETTING "polled-ms"
/* The time of the last good poll is saved this often, and at the end. */
#define SAVE_EVERY_MS 60000

struct floe_follower {
    floe_replica *replica;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t poll_lock; /* lets one poll run at a time, and guards these two */
    bool just_listed;
    int64_t saved_ms;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wake;
    int64_t polled_ms; /* wall-clock start of the last good poll, or 0 */
    char *error;
    floe_marks *refused; /* versions that polls do not load again */
};

static int64_t wall_ms(void)
{
    return g_get_real_time() / 1000;
}

floe_follower *floe_follower_new(floe_replica *replica)
{
    floe_follower *follower = g_new0(floe_follower, 1);
    follower->replica = replica;
    pthread_mutex_init(&follower->poll_lock, NULL);
    pthread_mutex_init(&follower->lock, NULL);
    pthread_cond_init(&follower->wake, NULL);
    follower->refused = floe_marks_new();
    g_autoptr(floe_txn) txn = floe_index_read(replica->index);
    g_autofree char *polled = floe_setting_get(txn, POLLED_SETTING);
    follower->polled_ms = follower->saved_ms = polled ? g_ascii_strtoll(polled, NULL, 10) : 0;
    return follower;
}

static void save_poll_time(floe_follower *follower, int64_t polled_ms)
{
    g_autofree char *text = g_strdup_printf("%" PRId64, polled_ms);
    g_autoptr(floe_txn) txn = floe_index_write(follower->replica->index);
    floe_setting_put(txn, POLLED_SETTING, text);
    floe_txn_commit(txn, NULL);
    follower->saved_ms = polled_ms;
}

void floe_follower_free(floe_follower *follower)
{
    save_poll_time(follower, follower->polled_ms);
    floe_marks_free(follower->refused);
    g_free(follower->error);
    pthread_cond_destroy(&follower->wake);
    pthread_mutex_destroy(&follower->lock);
    pthread_mutex_destroy(&follower->poll_lock);
    g_free(follower);
}

static bool is_version(floe_txn *txn, uint64_t inode, const struct floe_catalog_entry *entry)
{
    g_autoptr(floe_version) version = floe_version_get(txn, inode, NULL);
    return version && g_str_equal(version->uri, entry->metadata_uri) &&
           g_str_equal(version->stamp, entry->stamp ? entry->stamp : "");
}

static void stage_entry(floe_txn *txn, floe_table *table, const struct floe_catalog_entry *entry)
{
    if (is_version(txn, table->newest, entry))
        return;
    if (is_version(txn, table->published, entry)) {
        table->newest = table->published;
        floe_table_put(txn, table);
        return;
    }
    floe_version version = {
        .uri = entry->metadata_uri, .stamp = entry->stamp ? entry->stamp : "", .sequence = -1};
    floe_version_stage(txn, table, &version);
}

static bool stage(floe_replica *replica, floe_listing *listing, GError **error)
{
    g_autofree uint64_t *inodes = g_new0(uint64_t, listing->entries->len);
    g_autofree bool *is_current = g_new0(bool, listing->entries->len);
    g_autoptr(floe_txn) txn = floe_index_write(replica->index);
    for (guint i = 0; i < listing->entries->len; i++) {
        const struct floe_catalog_entry *entry = listing->entries->pdata[i];
        g_autoptr(floe_table) table =
            floe_table_make(txn, entry->path, listing->gap ? NULL : &listing->gap);
        if (!table)
            continue;
        if (!entry->error)
            stage_entry(txn, table, entry);
        inodes[i] = table->inode;
        is_current[i] = table->newest == table->published;
    }
    if (!floe_txn_commit(txn, error))
        return false;
    for (guint i = 0; i < listing->entries->len; i++) {
        const struct floe_catalog_entry *entry = listing->entries->pdata[i];
        if (inodes[i] != 0 && (entry->error || is_current[i]))
            floe_health_report(replica->health, inodes[i], FLOE_CONCERN_LOAD, entry->error);
    }
    return true;
}

static void note_poll(floe_follower *follower, int64_t started_ms, const GError *problem)
{
    if (problem && problem->code == ECANCELED)
        return;
    FLOE_LOCK(&follower->lock);
    const char *message = problem ? problem->message : NULL;
    if (g_strcmp0(follower->error, message) != 0 && follower->replica->logs_errors)
        floe_log("%s", message ? message : "the primary answers again");
    g_free(follower->error);
    follower->error = g_strdup(message);
    if (!problem)
        follower->polled_ms = started_ms;
}

/* With the poll lock held. */
static bool list(floe_follower *follower, GError **error)
{
    floe_replica *replica = follower->replica;
    int64_t started_ms = wall_ms();
    g_autoptr(GError) failure = NULL;
    g_autoptr(floe_listing) listing = replica->catalog->list(replica->catalog, &failure);
    bool staged = listing && stage(replica, listing, &failure);
    note_poll(follower, started_ms, staged ? listing->gap : failure);
    if (staged && !listing->gap && started_ms > follower->saved_ms + SAVE_EVERY_MS)
        save_poll_time(follower, started_ms);
    return staged || floe_fail_with(error, failure);
}

static bool check_order(floe_txn *txn, const floe_table *table, GError **error)
{
    g_autoptr(floe_version) next = floe_version_get(txn, table->newest, error);
    g_autoptr(floe_version) last = floe_version_get(txn, table->published, NULL);
    if (next && last && g_str_equal(next->uuid, last->uuid) && next->sequence >= 0 &&
        next->sequence < last->sequence)
        return floe_fail(error, ESTALE, "%s is older than %s, which is already served", next->uri,
                         last->uri);
    return next;
}

static enum floe_step publish_step(floe_task *task, void *owner, uint64_t inode, GError **error)
{
    floe_replica *replica = owner;
    g_autoptr(floe_txn) txn = floe_index_write(replica->index);
    g_autoptr(floe_table) table = floe_table_get(txn, inode, error);
    if (!table)
        return FLOE_STEP_FAILED;
    if (table->newest == 0) {
        g_autofree char *why = floe_health_error(replica->health, inode, FLOE_CONCERN_LOAD);
        floe_fail(error, ENODATA, "%s", why ? why : "it has no version");
        return FLOE_STEP_FAILED;
    }
    if (table->newest == table->published)
        return FLOE_STEP_DONE;
    if (!floe_links_exist(txn, table->newest))
        return floe_task_await(
            task, floe_plan_scan(replica->plan, table->newest, floe_task_priority(task)));
    if (!check_order(txn, table, error) ||
        !floe_version_publish(txn, table, table->newest, error) || !floe_txn_commit(txn, error))
        return FLOE_STEP_FAILED;
    floe_health_report(replica->health, inode, FLOE_CONCERN_LOAD, NULL);
    return FLOE_STEP_DONE;
}

floe_task *floe_follower_publish(floe_follower *follower, uint64_t table,
                                 enum floe_priority priority)
{
    floe_replica *replica = follower->replica;
    return floe_task_start(replica->plan->scheduler, publish_step, replica, table, priority);
}

struct load {
    floe_follower *follower;
    struct floe_latch *loads;
    uint64_t table;
    uint64_t version;
};

static void on_loaded(void *data, const GError *error)
{
    g_autofree struct load *load = data;
    floe_replica *replica = load->follower->replica;
    if (error)
        floe_health_report(replica->health, load->table, FLOE_CONCERN_LOAD, error);
    if (error && floe_error_is_refusal(error)) {
        FLOE_LOCK(&load->follower->lock);
        floe_marks_add(load->follower->refused, load->version);
    }
    if (!error && replica->copier)
        floe_copier_offer(replica->copier, load->table, load->version);
    floe_latch_leave(load->loads, 1);
}

static bool is_due(floe_follower *follower, const floe_table *table)
{
    FLOE_LOCK(&follower->lock);
    return table->newest != table->published && !floe_marks_has(follower->refused, table->newest);
}

static void publish_all(floe_follower *follower)
{
    floe_replica *replica = follower->replica;
    g_autoptr(GPtrArray) tables = floe_replica_tables(replica, "");
    struct floe_latch loads = FLOE_LATCH_INIT;
    for (guint i = 0; i < tables->len && !replica->stopping; i++) {
        const floe_table *table = tables->pdata[i];
        if (!is_due(follower, table))
            continue;
        floe_latch_enter(&loads, 1, MAX_LOADS);
        struct load load = {follower, &loads, table->inode, table->newest};
        floe_task_then(floe_follower_publish(follower, table->inode, FLOE_PRIORITY_READAHEAD),
                       on_loaded, g_memdup2(&load, sizeof load));
    }
    floe_latch_drain(&loads);
}

bool floe_follower_poll(floe_follower *follower, GError **error)
{
    FLOE_LOCK(&follower->poll_lock);
    bool listed = follower->just_listed || list(follower, error);
    follower->just_listed = false;
    if (listed)
        publish_all(follower);
    floe_health_save(follower->replica->health);
    return listed;
}

bool floe_follower_prepare(floe_follower *follower, GError **error)
{
    floe_replica *replica = follower->replica;
    if (floe_replica_has_published(replica))
        return true;
    FLOE_LOCK(&follower->poll_lock);
    follower->just_listed = list(follower, error);
    g_autoptr(floe_table) only = floe_table_load(replica->index, FLOE_ROOT_NODE, NULL);
    return follower->just_listed &&
           (!only || floe_task_join(
                         floe_follower_publish(follower, only->inode, FLOE_PRIORITY_READ), error));
}

static void feed_copier(floe_replica *replica)
{
    g_autoptr(GPtrArray) tables = replica->copier ? floe_replica_tables(replica, "") : NULL;
    for (guint i = 0; tables && i < tables->len; i++) {
        const floe_table *table = tables->pdata[i];
        if (table->published != 0)
            floe_copier_offer(replica->copier, table->inode, table->published);
    }
}

static void *run(void *data)
{
    floe_follower *follower = data;
    floe_replica *replica = follower->replica;
    while (!replica->stopping) {
        int64_t next_ms = floe_now_ms() + replica->config.interval_ms;
        floe_follower_poll(follower, NULL);
        feed_copier(replica);
        FLOE_LOCK(&follower->lock);
        while (!replica->stopping && floe_now_ms() < next_ms)
            floe_cond_wait_until(&follower->wake, &follower->lock, next_ms);
    }
    return NULL;
}

void floe_follower_start(floe_follower *follower)
{
    follower->replica->logs_errors = true;
    follower->thread = floe_thread_start("follower", run, follower);
    follower->has_thread = true;
}

void floe_follower_stop(floe_follower *follower)
{
    {
        FLOE_LOCK(&follower->lock);
        pthread_cond_broadcast(&follower->wake);
    }
    if (follower->has_thread)
        pthread_join(follower->thread, NULL);
}

char *floe_follower_error(floe_follower *follower)
{
    FLOE_LOCK(&follower->lock);
    return g_strdup(follower->error);
}

double floe_follower_lag_s(floe_follower *follower, floe_txn *txn, const floe_table *table)
{
    int64_t now_ms = wall_ms(), lag_ms = 0;
    g_autoptr(floe_node) waiting =
        table->newest != table->published ? floe_node_get(txn, table->newest, NULL) : NULL;
    if (waiting)
        lag_ms = now_ms - waiting->mtime_s * 1000;

    FLOE_LOCK(&follower->lock);
    if (follower->polled_ms == 0)
        return -1;
    int64_t silence_ms = now_ms - follower->polled_ms;
    if (follower->error || silence_ms > 2 * follower->replica->config.interval_ms)
        lag_ms = MAX(lag_ms, silence_ms);
    return (double)MAX(lag_ms, 0) / 1000;
}
