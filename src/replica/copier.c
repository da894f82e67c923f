#include "src/replica/copier.h"

#include "src/replica/copy_pass.h"
#include "src/replica/health.h"

/* Each works on one table. Together they keep the window full across small tables. */
#define THREADS 8

#define FIRST_RETRY_MS 500
#define MAX_RETRY_MS 30000
/* For a file that is lost or refused. */
#define SLOW_RETRY_MS 600000

struct errand {
    uint64_t table;
    uint64_t wanted; /* the version last offered */
    uint64_t tried;  /* the version of the last pass */
    bool is_busy;    /* queued or running */
    GError *error;   /* of the last pass */
    int64_t backoff_ms;
    int64_t retry_ms;
};

struct floe_copier {
    struct floe_copy_terms terms;
    floe_pool *pool;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t idle;
    GHashTable *errands; /* table -> struct errand */
    unsigned busy;
};

static void errand_free(void *data)
{
    struct errand *errand = data;
    g_clear_error(&errand->error);
    g_free(errand);
}

floe_copier *floe_copier_new(floe_replica *replica, enum floe_priority priority,
                             enum floe_history history)
{
    floe_copier *copier = g_new0(floe_copier, 1);
    copier->terms.replica = replica;
    copier->terms.priority = priority;
    copier->terms.history = history;
    copier->terms.window = FLOE_LATCH_INIT;
    pthread_mutex_init(&copier->lock, NULL);
    pthread_cond_init(&copier->idle, NULL);
    copier->errands = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, errand_free);
    copier->pool = floe_pool_new("copier", THREADS, copier);
    return copier;
}

void floe_copier_free(floe_copier *copier)
{
    copier->terms.cancelled = true;
    floe_pool_free(copier->pool);
    g_hash_table_unref(copier->errands);
    pthread_cond_destroy(&copier->idle);
    pthread_mutex_destroy(&copier->lock);
    g_free(copier);
}

static void report(floe_copier *copier, uint64_t table, const GError *error)
{
    floe_replica *replica = copier->terms.replica;
    /* Copying less than the replica aims for says nothing about the rest. */
    bool covers_all = copier->terms.history == FLOE_HISTORY_ALL ||
                      replica->config.history == FLOE_HISTORY_CURRENT;
    if (error || covers_all)
        floe_health_report(replica->health, table, FLOE_CONCERN_COPY, error);
    if (!error)
        floe_health_report(replica->health, table, FLOE_CONCERN_READ, NULL);
}

/* With the lock held. Takes `error`. */
static void note_outcome(struct errand *errand, uint64_t version, GError *error)
{
    errand->tried = version;
    g_clear_error(&errand->error);
    errand->error = error;
    errand->backoff_ms = error ? CLAMP(errand->backoff_ms * 2, FIRST_RETRY_MS, MAX_RETRY_MS) : 0;
    bool is_lasting = error && (floe_error_is_refusal(error) || error->code == ENOENT);
    errand->retry_ms = floe_now_ms() + (is_lasting ? SLOW_RETRY_MS : errand->backoff_ms);
}

static void run_errand(void *owner, void *data)
{
    floe_copier *copier = owner;
    struct errand *errand = data;
    uint64_t version;
    {
        FLOE_LOCK(&copier->lock);
        version = errand->wanted;
    }
    GError *error = NULL;
    if (copier->terms.cancelled || copier->terms.replica->stopping)
        floe_fail(&error, ECANCELED, "interrupted before it was copied");
    else
        floe_copy_pass(&copier->terms, errand->table, version, &error);
    report(copier, errand->table, error);

    FLOE_LOCK(&copier->lock);
    note_outcome(errand, version, error);
    errand->is_busy = errand->wanted != version;
    if (errand->is_busy)
        floe_pool_push(copier->pool, FLOE_PRIORITY_BACKGROUND, run_errand, errand);
    else if (--copier->busy == 0)
        pthread_cond_broadcast(&copier->idle);
}

void floe_copier_offer(floe_copier *copier, uint64_t table, uint64_t version)
{
    FLOE_LOCK(&copier->lock);
    struct errand *errand = g_hash_table_lookup(copier->errands, &table);
    if (!errand) {
        errand = g_new0(struct errand, 1);
        errand->table = table;
        g_hash_table_insert(copier->errands, &errand->table, errand);
    }
    errand->wanted = version;
    bool is_due = version != errand->tried || (errand->error && floe_now_ms() >= errand->retry_ms);
    if (errand->is_busy || !is_due)
        return;
    errand->is_busy = true;
    copier->busy++;
    floe_pool_push(copier->pool, FLOE_PRIORITY_BACKGROUND, run_errand, errand);
}

bool floe_copier_wait(floe_copier *copier, int64_t patience_ms)
{
    FLOE_LOCK(&copier->lock);
    int64_t deadline_ms = floe_now_ms() + patience_ms;
    while (copier->busy > 0 && floe_now_ms() < deadline_ms)
        floe_cond_wait_until(&copier->idle, &copier->lock, deadline_ms);
    return copier->busy == 0;
}

char *floe_copier_error(floe_copier *copier, uint64_t table)
{
    FLOE_LOCK(&copier->lock);
    const struct errand *errand = g_hash_table_lookup(copier->errands, &table);
    if (!errand || errand->is_busy)
        return g_strdup("it has not been copied");
    return errand->error ? g_strdup(errand->error->message) : NULL;
}
