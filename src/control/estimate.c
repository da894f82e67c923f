#include "src/control/estimate.h"

#include "cache/space.h"
#include "src/base/semaphore.h"
#include "src/replica/health.h"
#include "src/replica/sync/follower.h"

#define MAX_REQUESTS 64
/* Manifests get sizes wrong, and a wild one must not have a copy refused. */
#define MAX_BELIEVED_BYTES ((uint64_t)4 << 30)

static bool hides_files(const struct floe_reached *file)
{
    return file->needs_scan && file->link.kind <= FLOE_FILE_MANIFEST;
}

struct count {
    struct floe_estimate estimate;
    GHashTable *objects;
};

static bool count_file(void *data, const struct floe_reached *file)
{
    struct count *count = data;
    const struct floe_object_state *held = &file->original;
    if (hides_files(file))
        count->estimate.unread++;
    else if (!held->complete && floe_object_set_add(count->objects, file->link.object)) {
        uint64_t size = held->size_known ? held->size : MIN(file->link.size, FLOE_OBJECT_MAX_BYTES);
        count->estimate.files++;
        count->estimate.bytes += size - held->local_bytes;
        count->estimate.footprint += floe_footprint(size) - floe_footprint(held->local_bytes);
    }
    return true;
}

struct floe_estimate floe_estimate_take(floe_replica *replica, struct floe_goal goal)
{
    g_autoptr(GHashTable) objects = floe_object_set_new();
    struct count count = {.objects = objects};
    floe_goal_walk(replica, goal, count_file, &count);
    return count.estimate;
}

struct reading {
    floe_replica *replica;
    struct floe_goal goal;
    struct floe_reporter reporter;
    floe_inode_set *tried;
    struct floe_semaphore requests;
    bool found_more;
    atomic_bool is_futile; /* a request has failed, and not by its own file's fault */
};

static void on_answered(void *data, const GError *error)
{
    struct reading *reading = data;
    if (error && error->code != ENOENT && !floe_error_is_refusal(error))
        reading->is_futile = true;
    floe_semaphore_leave(&reading->requests, 1);
}

static void report(struct reading *reading)
{
    if (!floe_reporter_is_due(&reading->reporter))
        return;
    floe_follower_refresh(reading->replica->follower);
    floe_reporter_send(&reading->reporter, floe_goal_sum_up(reading->replica, reading->goal));
}

static floe_task *ask_size(floe_loader *loader, uint64_t inode)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(floe_node) node = floe_node_load(loader->index, inode, &error);
    return node ? floe_loader_fetch(loader, node, FLOE_SIZE_ONLY, FLOE_PRIORITY_PREFETCH)
                : floe_task_failed(loader->scheduler, error);
}

static bool look_into(void *data, const struct floe_reached *file)
{
    struct reading *reading = data;
    report(reading);
    if (reading->is_futile || reading->reporter.is_unheard)
        return false;
    bool is_doubted = !file->original.size_known && file->link.size > MAX_BELIEVED_BYTES;
    if (!(hides_files(file) || is_doubted) || !floe_inode_set_add(reading->tried, file->link.inode))
        return true;
    reading->found_more |= hides_files(file);
    floe_cache_throttle(reading->replica->cache);
    floe_semaphore_enter(&reading->requests, 1, MAX_REQUESTS);
    floe_loader *loader = reading->replica->loader;
    floe_task_then(hides_files(file)
                       ? floe_loader_scan(loader, file->link.inode, FLOE_PRIORITY_PREFETCH)
                       : ask_size(loader, file->link.inode),
                   on_answered, reading);
    return true;
}

bool floe_estimate_prepare(floe_replica *replica, struct floe_goal goal,
                           const struct floe_client *client)
{
    g_autoptr(floe_inode_set) tried = floe_inode_set_new();
    struct reading reading = {
        replica, goal, {.client = client}, tried, .requests = FLOE_SEMAPHORE_INIT};
    /* Each round reaches one level further down. */
    do {
        reading.found_more = false;
        floe_goal_walk(replica, goal, look_into, &reading);
        floe_semaphore_drain(&reading.requests);
    } while (reading.found_more);
    floe_task_join(floe_loader_flush(replica->loader), NULL);
    return !reading.reporter.is_unheard && !replica->stopping;
}
