/* Against the size limit, an open object is charged for each block that it begins, and the
 * account is set right from the index when it is closed. The disk is asked for each write,
 * since a measure of it knows nothing of what begun blocks still need. */
#include "cache/internal.h"

#define MAX_FLOOR_BYTES ((int64_t)256 << 20)
#define FLOOR_DISK_SHARE 16
/* While there is space, the disk is measured no more often than this. */
#define MEASURE_EVERY_MS 50

struct floe_space {
    floe_reserve *reserve;
    _Atomic uint64_t limit_bytes; /* 0 for none */
    pthread_mutex_t lock;         /* guards the rest, and each object's `charged_bytes` */
    int64_t used_bytes;           /* means nothing until there has been a limit */
    atomic_bool keeps_account;
    struct floe_disk disk;
    int64_t measured_ms;
};

floe_space *floe_space_new(floe_reserve *reserve)
{
    floe_space *space = g_new0(floe_space, 1);
    space->reserve = reserve;
    pthread_mutex_init(&space->lock, NULL);
    return space;
}

void floe_space_free(floe_space *space)
{
    pthread_mutex_destroy(&space->lock);
    g_free(space);
}

/* An open object counts with its charge, in place of what the index records of it. */
static void open_account(floe_cache *cache)
{
    floe_space *space = cache->space;
    g_autoptr(floe_txn) txn = floe_index_read(cache->index);
    int64_t used_bytes = (int64_t)floe_block_map_footprint(txn);
    FLOE_LOCK(&space->lock);
    GHashTableIter open;
    g_hash_table_iter_init(&open, cache->objects);
    for (void *value; g_hash_table_iter_next(&open, NULL, &value);) {
        const floe_object *object = value;
        used_bytes += (int64_t)object->charged_bytes;
        used_bytes -= (int64_t)floe_footprint(floe_object_peek(txn, object->id).local_bytes);
    }
    space->used_bytes = used_bytes;
    space->keeps_account = true;
}

/* The cache's lock keeps objects from being opened and closed while the account is made. */
void floe_cache_limit(floe_cache *cache, uint64_t limit_bytes)
{
    floe_space *space = cache->space;
    FLOE_LOCK(&cache->lock);
    if (limit_bytes > 0 && !space->keeps_account)
        open_account(cache);
    space->limit_bytes = limit_bytes;
}

/* With the lock held, as for the next four. */
static void measure(floe_space *space)
{
    space->disk = floe_reserve_disk(space->reserve);
    space->measured_ms = floe_now_ms();
}

static int64_t left_on_disk(const floe_space *space, enum floe_claim claim)
{
    int64_t floor_bytes = MIN(space->disk.total_bytes / FLOOR_DISK_SHARE, MAX_FLOOR_BYTES);
    const int64_t kept_free[] = {[FLOE_CLAIM_URGENT] = -space->disk.reserve_bytes / 2,
                                 [FLOE_CLAIM_METADATA] = floor_bytes / 2,
                                 [FLOE_CLAIM_DATA] = floor_bytes};
    return space->disk.free_bytes - kept_free[claim];
}

static int64_t left_of_limit(const floe_space *space, enum floe_claim claim)
{
    uint64_t limit_bytes = space->limit_bytes;
    bool binds = limit_bytes > 0 && claim == FLOE_CLAIM_DATA;
    return binds ? (int64_t)limit_bytes - space->used_bytes : INT64_MAX;
}

static bool check_limit(const floe_space *space, enum floe_claim claim, int64_t bytes,
                        GError **error)
{
    return bytes == 0 || left_of_limit(space, claim) >= bytes ||
           floe_fail(error, ENOSPC,
                     "the cache is full; raise --cache-size, or free some with floefs gc");
}

static bool check_disk(floe_space *space, enum floe_claim claim, int64_t bytes, GError **error)
{
    if (left_on_disk(space, claim) < bytes ||
        floe_now_ms() - space->measured_ms >= MEASURE_EVERY_MS)
        measure(space);
    return left_on_disk(space, claim) >= bytes ||
           floe_fail(error, ENOSPC, "the cache's disk is full; free some space on it");
}

struct floe_free_space floe_cache_free_space(floe_cache *cache)
{
    floe_space *space = cache->space;
    FLOE_LOCK(&space->lock);
    measure(space);
    int64_t on_disk = left_on_disk(space, FLOE_CLAIM_DATA);
    int64_t of_limit = left_of_limit(space, FLOE_CLAIM_DATA);
    return (struct floe_free_space){(uint64_t)MAX(MIN(on_disk, of_limit), 0), of_limit < on_disk};
}

/* A damaged block has had its space before, and mending it comes first. */
static enum floe_claim claim_at(floe_object *object, uint64_t offset)
{
    return object->was_damaged && floe_object_has_lost(object, offset / FLOE_BLOCK_BYTES)
               ? FLOE_CLAIM_URGENT
               : object->claim;
}

bool floe_object_claim(floe_object *object, enum floe_claim claim, struct floe_range range,
                       uint64_t likely_size, GError **error)
{
    if (!floe_object_check_uncondemned(object, error))
        return false;
    object->claim = claim;
    uint64_t size;
    struct floe_range gap = {0, likely_size};
    if (range.size == 0 ||
        (floe_object_size(object, &size) && !floe_object_find_gap(object, range, &gap)))
        return true;
    claim = claim_at(object, gap.offset);
    int64_t bytes = (int64_t)floe_footprint(CLAMP(gap.size, 1, FLOE_BLOCK_BYTES));
    floe_space *space = object->cache->space;
    FLOE_LOCK(&space->lock);
    return check_limit(space, claim, bytes, error) && check_disk(space, claim, bytes, error);
}

/* Of the blocks that start inside `range`. */
static int64_t footprint_begun(floe_object *object, struct floe_range range)
{
    uint64_t size;
    if (!floe_object_size(object, &size))
        size = UINT64_MAX;
    uint64_t start = floe_block_count(range.offset) * FLOE_BLOCK_BYTES;
    uint64_t end = MIN(floe_block_count(floe_range_end(range)) * FLOE_BLOCK_BYTES, size);
    return end > start ? (int64_t)floe_footprint(end - start) : 0;
}

bool floe_space_take(floe_object *object, struct floe_range range, GError **error)
{
    int64_t begun = footprint_begun(object, range);
    int64_t written =
        (int64_t)(floe_footprint(floe_range_end(range)) - floe_footprint(range.offset));
    enum floe_claim claim = claim_at(object, range.offset);
    floe_space *space = object->cache->space;
    FLOE_LOCK(&space->lock);
    if (!check_limit(space, claim, begun, error) || !check_disk(space, claim, written, error))
        return false;
    space->disk.free_bytes -= written;
    space->used_bytes += begun;
    object->charged_bytes += (uint64_t)begun;
    return true;
}

void floe_space_refund(floe_object *object, uint64_t bytes)
{
    floe_space *space = object->cache->space;
    FLOE_LOCK(&space->lock);
    bytes = MIN(floe_footprint(bytes), object->charged_bytes);
    space->used_bytes -= (int64_t)bytes;
    object->charged_bytes -= bytes;
}

void floe_space_give_back(floe_space *space, int64_t bytes)
{
    FLOE_LOCK(&space->lock);
    space->used_bytes -= bytes;
}

void floe_space_reconcile(const floe_object *object)
{
    floe_space *space = object->cache->space;
    if (!space->keeps_account)
        return;
    g_autoptr(floe_txn) txn = floe_index_read(object->cache->index);
    uint64_t kept = floe_footprint(floe_object_peek(txn, object->id).local_bytes);
    floe_space_give_back(space, (int64_t)object->charged_bytes - (int64_t)kept);
}
