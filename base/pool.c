#include "base/pool.h"

#include "base/thread.h"

#include <stdbool.h>

struct job {
    GList link;
    enum floe_priority priority;
    floe_job_fn *run;
    void *data;
};

struct floe_pool {
    void *owner;
    pthread_t *threads;
    unsigned thread_count;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    GQueue queues[FLOE_PRIORITIES];
    GHashTable *queued; /* data -> struct job */
    bool stopping;
};

static struct job *next_job(floe_pool *pool)
{
    FLOE_LOCK(&pool->lock);
    for (;;) {
        for (int priority = 0; priority < FLOE_PRIORITIES; priority++) {
            GList *link = g_queue_pop_head_link(&pool->queues[priority]);
            if (link) {
                struct job *job = link->data;
                g_hash_table_remove(pool->queued, job->data);
                return job;
            }
        }
        if (pool->stopping)
            return NULL;
        pthread_cond_wait(&pool->changed, &pool->lock);
    }
}

static void *work(void *data)
{
    floe_pool *pool = data;
    for (struct job *job; (job = next_job(pool)); g_free(job))
        job->run(pool->owner, job->data);
    return NULL;
}

floe_pool *floe_pool_new(const char *name, unsigned threads, void *owner)
{
    floe_pool *pool = g_new0(floe_pool, 1);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    pool->queued = g_hash_table_new(NULL, NULL);
    pool->threads = g_new(pthread_t, threads);
    pool->owner = owner;
    pool->thread_count = threads;
    for (unsigned i = 0; i < threads; i++)
        pool->threads[i] = floe_thread_start(name, work, pool);
    return pool;
}

void floe_pool_free(floe_pool *pool)
{
    {
        FLOE_LOCK(&pool->lock);
        pool->stopping = true;
        pthread_cond_broadcast(&pool->changed);
    }
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    g_free(pool->threads);
    g_hash_table_unref(pool->queued);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    g_free(pool);
}

void floe_pool_push(floe_pool *pool, enum floe_priority priority, floe_job_fn *run, void *data)
{
    struct job *job = g_new(struct job, 1);
    *job = (struct job){.link.data = job, .priority = priority, .run = run, .data = data};
    FLOE_LOCK(&pool->lock);
    g_queue_push_tail_link(&pool->queues[priority], &job->link);
    g_hash_table_insert(pool->queued, data, job);
    pthread_cond_signal(&pool->changed);
}

void floe_pool_raise(floe_pool *pool, void *data, enum floe_priority priority)
{
    FLOE_LOCK(&pool->lock);
    struct job *job = g_hash_table_lookup(pool->queued, data);
    if (!job || job->priority <= priority)
        return;
    g_queue_unlink(&pool->queues[job->priority], &job->link);
    job->priority = priority;
    g_queue_push_tail_link(&pool->queues[priority], &job->link);
}
