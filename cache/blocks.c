/* Which blocks an open object has, and which of them are still on their way to the index. */
#include "cache/internal.h"

#include <unistd.h>

static bool has_block(const floe_object *object, uint64_t block)
{
    return floe_bit_is_set(object->present, block);
}

void floe_object_mark_present(void *data, uint64_t block)
{
    floe_object *object = data;
    if (block >= floe_block_count(object->size) || has_block(object, block))
        return;
    floe_bit_set(object->present, block);
    object->absent_blocks--;
}

/* A sync that failed while the block was being written may have lost its first part, or
 * left that in clean pages, which no later sync would write. */
static bool write_again(floe_object *object, struct floe_block_sum block)
{
    uint64_t offset = block.block * FLOE_BLOCK_BYTES;
    size_t size = MIN(FLOE_BLOCK_BYTES, object->size - offset);
    g_autofree uint8_t *bytes = g_malloc(size);
    g_auto(floe_file_use) file = floe_object_use_file(object, 0);
    if (pread(file.fd, bytes, size, (off_t)offset) != (ssize_t)size ||
        floe_sum_of((struct floe_span){bytes, size}) != block.sum)
        return false;
    bool is_written = pwrite(file.fd, bytes, size, (off_t)offset) == (ssize_t)size;
    object->is_dirty = true;
    return is_written;
}

void floe_object_add_block(floe_object *object, struct floe_block_sum block)
{
    {
        FLOE_LOCK(&object->lock);
        if (object->condemnation || has_block(object, block.block) ||
            (object->has_failed_sync && !write_again(object, block)))
            return;
        floe_object_mark_present(object, block.block);
        g_array_append_val(object->unsynced, block);
    }
    floe_object_queue_for_sync(object);
}

static void mark_absent(floe_object *object, const GArray *blocks)
{
    for (guint i = 0; i < blocks->len; i++) {
        uint64_t block = g_array_index(blocks, struct floe_block_sum, i).block;
        object->absent_blocks += has_block(object, block);
        object->present[block / 8] &= (uint8_t) ~(1 << block % 8);
    }
}

/* With the lock held. */
static void drop(floe_object *object, GArray *blocks)
{
    mark_absent(object, blocks);
    g_array_set_size(blocks, 0);
}

void floe_object_drop_unsynced(floe_object *object)
{
    FLOE_LOCK(&object->lock);
    drop(object, object->unsynced);
}

GArray *floe_object_begin_sync(floe_object *object, unsigned *withdrawals)
{
    FLOE_LOCK(&object->lock);
    *withdrawals = object->withdrawals;
    g_array_append_vals(object->syncing, object->unsynced->data, object->unsynced->len);
    g_array_set_size(object->unsynced, 0);
    return g_array_copy(object->syncing);
}

/* The kernel reports a write-back error once, so it also taints the blocks that
 * were written since the failed batch began. */
void floe_object_end_sync(floe_object *object, bool is_durable)
{
    FLOE_LOCK(&object->lock);
    if (is_durable) {
        g_array_set_size(object->syncing, 0);
        return;
    }
    object->has_failed_sync = true;
    object->sync_errno = 0;
    drop(object, object->syncing);
    drop(object, object->unsynced);
}

static void pick_sums(const GArray *blocks, uint64_t group, uint64_t *sums)
{
    for (guint i = 0; i < blocks->len; i++) {
        struct floe_block_sum block = g_array_index(blocks, struct floe_block_sum, i);
        if (block.block / FLOE_GROUP_BLOCKS == group)
            sums[block.block % FLOE_GROUP_BLOCKS] = block.sum;
    }
}

void floe_object_fresh_sums(floe_object *object, uint64_t group, uint64_t *sums)
{
    FLOE_LOCK(&object->lock);
    pick_sums(object->syncing, group, sums);
    pick_sums(object->unsynced, group, sums);
}

void floe_object_distrust(floe_object *object, const GArray *blocks)
{
    FLOE_LOCK(&object->lock);
    mark_absent(object, blocks);
    object->losses++;
    object->cache->losses++;
}

unsigned floe_object_losses(const floe_object *object)
{
    return object->losses;
}

void floe_object_drop_all(floe_object *object, const GError *cause)
{
    FLOE_LOCK(&object->lock);
    if (!object->condemnation)
        object->condemnation = g_error_copy(cause);
    object->absent_blocks = floe_block_count(object->size);
    memset(object->present, 0, object->absent_blocks / 8 + 1);
}

/* With the lock held. */
static GArray *list_present(const floe_object *object)
{
    GArray *ranges = g_array_new(FALSE, FALSE, sizeof(struct floe_range));
    uint64_t count = floe_block_count(object->size);
    for (uint64_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && has_block(object, end);)
            end++;
        struct floe_range run = floe_range_clamp(
            (struct floe_range){first * FLOE_BLOCK_BYTES, (end - first) * FLOE_BLOCK_BYTES},
            object->size);
        if (run.size > 0)
            g_array_append_val(ranges, run);
    }
    return ranges;
}

GArray *floe_object_list_present(floe_object *object)
{
    FLOE_LOCK(&object->lock);
    return list_present(object);
}

GArray *floe_object_drop_present(floe_object *object)
{
    FLOE_LOCK(&object->lock);
    GArray *ranges = list_present(object);
    object->absent_blocks = floe_block_count(object->size);
    memset(object->present, 0, object->absent_blocks / 8 + 1);
    g_array_set_size(object->unsynced, 0);
    g_array_set_size(object->syncing, 0);
    object->withdrawals++;
    return ranges;
}

bool floe_object_lacks_only(floe_object *object, const GArray *blocks)
{
    FLOE_LOCK(&object->lock);
    uint64_t absent = 0;
    for (guint i = 0; i < blocks->len; i++)
        absent += !has_block(object, g_array_index(blocks, struct floe_block_sum, i).block);
    return absent > 0 && absent == object->absent_blocks;
}

/* With the lock held. */
static bool is_complete(const floe_object *object)
{
    return object->tag && object->absent_blocks == 0 && !object->condemnation;
}

bool floe_object_is_complete(floe_object *object)
{
    FLOE_LOCK(&object->lock);
    return is_complete(object);
}

bool floe_object_is_durable(floe_object *object)
{
    g_autoptr(floe_txn) txn = floe_index_read(object->cache->index);
    return floe_object_is_complete(object) && floe_object_peek(txn, object->id).complete;
}

int floe_object_fd(floe_object *object)
{
    FLOE_LOCK(&object->lock);
    return is_complete(object) && object->has_file ? floe_object_pin_file(object) : -1;
}

bool floe_object_find_gap(floe_object *object, struct floe_range range, struct floe_range *gap)
{
    FLOE_LOCK(&object->lock);
    range = floe_range_clamp(range, object->size);
    if (object->absent_blocks == 0 || range.size == 0)
        return false;
    uint64_t first = range.offset / FLOE_BLOCK_BYTES;
    uint64_t limit = floe_block_count(floe_range_end(range));
    while (first < limit && has_block(object, first))
        first++;
    uint64_t end = first;
    while (end < limit && !has_block(object, end))
        end++;
    struct floe_range blocks = {first * FLOE_BLOCK_BYTES, (end - first) * FLOE_BLOCK_BYTES};
    *gap = floe_range_clamp(blocks, object->size);
    return end > first;
}
