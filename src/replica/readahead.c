/* A window that grows with the length of the reader's unbroken run, so that what
 * is fetched in vain never exceeds what was read. */
#include "src/replica/readahead.h"

/* The kernel's requests of one run may arrive a little out of order. */
#define SLACK_BYTES ((uint64_t)256 << 10)
#define MIN_RUN_BYTES ((uint64_t)512 << 10)
#define MAX_WINDOW_BYTES ((uint64_t)32 << 20)
#define PIECE_BYTES ((uint64_t)2 << 20)

struct floe_readahead {
    floe_plan *plan;
    const floe_node *node;
    uint64_t size;
    pthread_mutex_t lock; /* guards the rest */
    uint64_t run_start;
    uint64_t run_end;
    uint64_t requested_end;
};

floe_readahead *floe_readahead_new(floe_plan *plan, const floe_node *node, uint64_t size)
{
    floe_readahead *readahead = g_new(floe_readahead, 1);
    *readahead = (floe_readahead){.plan = plan, .node = node, .size = size};
    pthread_mutex_init(&readahead->lock, NULL);
    return readahead;
}

void floe_readahead_free(floe_readahead *readahead)
{
    pthread_mutex_destroy(&readahead->lock);
    g_free(readahead);
}

/* Returns what to fetch now, which is often nothing. */
static struct floe_range advance(floe_readahead *readahead, struct floe_range range)
{
    FLOE_LOCK(&readahead->lock);
    if (range.offset > readahead->run_end + SLACK_BYTES ||
        floe_range_end(range) + SLACK_BYTES < readahead->run_end)
        readahead->run_start = readahead->run_end = readahead->requested_end = range.offset;
    readahead->run_end = MAX(readahead->run_end, floe_range_end(range));

    uint64_t window = MIN(readahead->run_end - readahead->run_start, MAX_WINDOW_BYTES);
    uint64_t from = MAX(readahead->requested_end, readahead->run_end);
    if (window < MIN_RUN_BYTES || from > readahead->run_end + window / 2)
        return (struct floe_range){0};
    readahead->requested_end = readahead->run_end + window;
    return floe_range_clamp((struct floe_range){from, readahead->requested_end - from},
                            readahead->size);
}

void floe_readahead_note(floe_readahead *readahead, struct floe_range range)
{
    struct floe_range ahead = advance(readahead, range);
    for (uint64_t done = 0; done < ahead.size; done += PIECE_BYTES) {
        struct floe_range piece = {ahead.offset + done, MIN(PIECE_BYTES, ahead.size - done)};
        floe_task_unref(
            floe_plan_fetch(readahead->plan, readahead->node, piece, FLOE_PRIORITY_READAHEAD));
    }
}
