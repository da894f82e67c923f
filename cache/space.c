/* Against the size limit, an open object is charged for each block that it begins, and the
 * account is set right from the index when it is closed. The disk is asked for each write,
 * since a measure of it knows nothing of what begun blocks still need. */
#include "cache/internal.h"

#define MAX_FLOOR_BYTES ((int64_t)256 << 20)
#define FLOOR_DISK_SHARE 16
/* While there is room, the disk is measured no more often than this. */
#define MEASURE_EVERY_MS 50

struct floe_room {
    floe_ballast *ballast;
    _Atomic uint64_t limit_bytes; /* 0 for none */
    pthread_mutex_t lock;         /* guards the rest, and each object's `charged_bytes` */
    int64_t used_bytes;           /* means nothing until there has been a limit */
    atomic_bool keeps_account;
    struct floe_disk disk;
    int64_t measured_ms;
};

floe_room *floe_room_new(floe_ballast *ballast)
{
    floe_room *room = g_new0(floe_room, 1);
    room->ballast = ballast;
    pthread_mutex_init(&room->lock, NULL);
    return room;
}

void floe_room_free(floe_room *room)
{
    pthread_mutex_destroy(&room->lock);
    g_free(room);
}

/* An open object counts with its charge, in place of what the index records of it. */
static void open_account(floe_cache *cache)
{
    floe_room *room = cache->room;
    g_autoptr(floe_txn) txn = floe_index_read(cache->index);
    int64_t used_bytes = (int64_t)floe_ledger_footprint(txn);
    FLOE_LOCK(&room->lock);
    GHashTableIter open;
    g_hash_table_iter_init(&open, cache->objects);
    for (void *value; g_hash_table_iter_next(&open, NULL, &value);) {
        const floe_object *object = value;
        used_bytes += (int64_t)object->charged_bytes;
        used_bytes -= (int64_t)floe_footprint(floe_object_peek(txn, object->id).local_bytes);
    }
    room->used_bytes = used_bytes;
    room->keeps_account = true;
}

/* The cache's lock keeps objects from being opened and closed while the account is made. */
void floe_cache_limit(floe_cache *cache, uint64_t limit_bytes)
{
    floe_room *room = cache->room;
    FLOE_LOCK(&cache->lock);
    if (limit_bytes > 0 && !room->keeps_account)
        open_account(cache);
    room->limit_bytes = limit_bytes;
}

/* With the lock held, as for the next four. */
static void measure(floe_room *room)
{
    room->disk = floe_ballast_disk(room->ballast);
    room->measured_ms = floe_now_ms();
}

static int64_t left_on_disk(const floe_room *room, enum floe_claim claim)
{
    int64_t floor_bytes = MIN(room->disk.total_bytes / FLOOR_DISK_SHARE, MAX_FLOOR_BYTES);
    const int64_t kept_free[] = {[FLOE_CLAIM_URGENT] = -room->disk.ballast_bytes / 2,
                                 [FLOE_CLAIM_METADATA] = floor_bytes / 2,
                                 [FLOE_CLAIM_DATA] = floor_bytes};
    return room->disk.free_bytes - kept_free[claim];
}

static int64_t left_of_limit(const floe_room *room, enum floe_claim claim)
{
    uint64_t limit_bytes = room->limit_bytes;
    bool binds = limit_bytes > 0 && claim == FLOE_CLAIM_DATA;
    return binds ? (int64_t)limit_bytes - room->used_bytes : INT64_MAX;
}

static bool check_limit(const floe_room *room, enum floe_claim claim, int64_t bytes, GError **error)
{
    return bytes == 0 || left_of_limit(room, claim) >= bytes ||
           floe_fail(error, ENOSPC,
                     "the cache is full; raise --cache-size, or free some with floefs gc");
}

static bool check_disk(floe_room *room, enum floe_claim claim, int64_t bytes, GError **error)
{
    if (left_on_disk(room, claim) < bytes || floe_now_ms() - room->measured_ms >= MEASURE_EVERY_MS)
        measure(room);
    return left_on_disk(room, claim) >= bytes ||
           floe_fail(error, ENOSPC, "the cache's disk is full; free some space on it");
}

struct floe_vacancy floe_cache_vacancy(floe_cache *cache)
{
    floe_room *room = cache->room;
    FLOE_LOCK(&room->lock);
    measure(room);
    int64_t on_disk = left_on_disk(room, FLOE_CLAIM_DATA);
    int64_t of_limit = left_of_limit(room, FLOE_CLAIM_DATA);
    return (struct floe_vacancy){(uint64_t)MAX(MIN(on_disk, of_limit), 0), of_limit < on_disk};
}

/* A damaged block has had its room before, and mending it comes first. */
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
    floe_room *room = object->cache->room;
    FLOE_LOCK(&room->lock);
    return check_limit(room, claim, bytes, error) && check_disk(room, claim, bytes, error);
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

bool floe_room_take(floe_object *object, struct floe_range range, GError **error)
{
    int64_t begun = footprint_begun(object, range);
    int64_t written =
        (int64_t)(floe_footprint(floe_range_end(range)) - floe_footprint(range.offset));
    enum floe_claim claim = claim_at(object, range.offset);
    floe_room *room = object->cache->room;
    FLOE_LOCK(&room->lock);
    if (!check_limit(room, claim, begun, error) || !check_disk(room, claim, written, error))
        return false;
    room->disk.free_bytes -= written;
    room->used_bytes += begun;
    object->charged_bytes += (uint64_t)begun;
    return true;
}

void floe_room_refund(floe_object *object, uint64_t bytes)
{
    floe_room *room = object->cache->room;
    FLOE_LOCK(&room->lock);
    bytes = MIN(floe_footprint(bytes), object->charged_bytes);
    room->used_bytes -= (int64_t)bytes;
    object->charged_bytes -= bytes;
}

void floe_room_give_back(floe_room *room, int64_t bytes)
{
    FLOE_LOCK(&room->lock);
    room->used_bytes -= bytes;
}

void floe_room_settle(const floe_object *object)
{
    floe_room *room = object->cache->room;
    if (!room->keeps_account)
        return;
    g_autoptr(floe_txn) txn = floe_index_read(object->cache->index);
    uint64_t kept = floe_footprint(floe_object_peek(txn, object->id).local_bytes);
    floe_room_give_back(room, (int64_t)object->charged_bytes - (int64_t)kept);
}
