#include "src/push/priority_queue.h"

/* The jobs of one priority. */
struct rank {
    int64_t priority;
    unsigned count; /* waiting or under way */
    GQueue waiting;
};

struct floe_roster {
    void (*start)(void *job);
    GTree *ranks; /* the set of those that have jobs, highest first */
    unsigned holds;
};

static int highest_first(const void *a, const void *b, void *unused)
{
    const struct rank *first = a, *second = b;
    return (first->priority < second->priority) - (first->priority > second->priority);
}

floe_roster *floe_roster_new(void (*start)(void *job))
{
    floe_roster roster = {start, g_tree_new_full(highest_first, NULL, g_free, NULL), 0};
    return g_memdup2(&roster, sizeof roster);
}

void floe_roster_free(floe_roster *roster)
{
    g_tree_unref(roster->ranks);
    g_free(roster);
}

static void start_highest(floe_roster *roster)
{
    GTreeNode *first = g_tree_node_first(roster->ranks);
    if (!first || roster->holds > 0)
        return;
    struct rank *rank = g_tree_node_value(first);
    while (!g_queue_is_empty(&rank->waiting))
        roster->start(g_queue_pop_head(&rank->waiting));
}

void floe_roster_enter(floe_roster *roster, int64_t priority, void *job)
{
    struct rank empty = {priority, 0, G_QUEUE_INIT};
    struct rank *rank = g_tree_lookup(roster->ranks, &empty);
    if (!rank) {
        rank = g_memdup2(&empty, sizeof empty);
        g_tree_insert(roster->ranks, rank, rank);
    }
    rank->count++;
    g_queue_push_tail(&rank->waiting, job);
    start_highest(roster);
}

void floe_roster_leave(floe_roster *roster, int64_t priority)
{
    struct rank wanted = {.priority = priority};
    struct rank *rank = g_tree_lookup(roster->ranks, &wanted);
    if (--rank->count == 0)
        g_tree_remove(roster->ranks, &wanted);
    start_highest(roster);
}

void floe_roster_hold(floe_roster *roster)
{
    roster->holds++;
}

void floe_roster_release(floe_roster *roster)
{
    roster->holds--;
    start_highest(roster);
}
