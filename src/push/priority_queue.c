#include "src/push/priority_queue.h"

/* The jobs of one priority. */
struct rank {
    int64_t priority;
    unsigned count; /* waiting or under way */
    GQueue waiting;
};

struct floe_priority_queue {
    void (*start)(void *job);
    GTree *ranks; /* the set of those that have jobs, highest first */
    unsigned holds;
};

static int highest_first(const void *a, const void *b, void *unused)
{
    const struct rank *first = a, *second = b;
    return (first->priority < second->priority) - (first->priority > second->priority);
}

floe_priority_queue *floe_priority_queue_new(void (*start)(void *job))
{
    floe_priority_queue queue = {start, g_tree_new_full(highest_first, NULL, g_free, NULL), 0};
    return g_memdup2(&queue, sizeof queue);
}

void floe_priority_queue_free(floe_priority_queue *queue)
{
    g_tree_unref(queue->ranks);
    g_free(queue);
}

static void start_highest(floe_priority_queue *queue)
{
    GTreeNode *first = g_tree_node_first(queue->ranks);
    if (!first || queue->holds > 0)
        return;
    struct rank *rank = g_tree_node_value(first);
    while (!g_queue_is_empty(&rank->waiting))
        queue->start(g_queue_pop_head(&rank->waiting));
}

void floe_priority_queue_enter(floe_priority_queue *queue, int64_t priority, void *job)
{
    struct rank empty = {priority, 0, G_QUEUE_INIT};
    struct rank *rank = g_tree_lookup(queue->ranks, &empty);
    if (!rank) {
        rank = g_memdup2(&empty, sizeof empty);
        g_tree_insert(queue->ranks, rank, rank);
    }
    rank->count++;
    g_queue_push_tail(&rank->waiting, job);
    start_highest(queue);
}

void floe_priority_queue_leave(floe_priority_queue *queue, int64_t priority)
{
    struct rank wanted = {.priority = priority};
    struct rank *rank = g_tree_lookup(queue->ranks, &wanted);
    if (--rank->count == 0)
        g_tree_remove(queue->ranks, &wanted);
    start_highest(queue);
}

void floe_priority_queue_hold(floe_priority_queue *queue)
{
    queue->holds++;
}

void floe_priority_queue_release(floe_priority_queue *queue)
{
    queue->holds--;
    start_highest(queue);
}
