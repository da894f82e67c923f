/* What the files of cache/ share. No two of their locks are held at once. */
#pragma once

#include "base/thread.h"
#include "cache/object.h"

typedef struct floe_flusher floe_flusher;

/* Object files are spread over this many folders, by their first hex digit. */
#define FLOE_SHARDS 16

struct floe_cache {
    char *folder;
    bool made_folder;
    bool made_cache;
    bool abandoned;
    int folder_fd; /* holds the flock that makes this process the owner */
    int shard_fds[FLOE_SHARDS];
    floe_index *index;
    floe_flusher *flusher;
    pthread_mutex_t lock; /* guards `objects` and their first paragraphs */
    GHashTable *objects;  /* struct floe_object_id -> floe_object, while referenced */
};

struct floe_block_sum {
    uint64_t block;
    uint64_t sum; /* never 0, which the index uses for an absent block */
};

struct floe_object {
    floe_cache *cache;
    struct floe_object_id id;
    unsigned references;
    bool discarded;

    pthread_mutex_t lock; /* guards this paragraph */
    int fd;               /* -1 until there is a file; then fixed */
    char *tag;            /* NULL until bound; then fixed, like `size` */
    uint64_t size;
    uint8_t *present; /* a bit per block, synced or not */
    uint64_t absent_blocks;
    GArray *unsynced; /* struct floe_block_sum, not yet in a batch */

    bool queued; /* for the next batch; guarded by the flusher's lock */
    bool linked; /* the file's folder entry is durable; only the flusher changes it */
};

static inline uint64_t floe_block_count(uint64_t size)
{
    return (size + FLOE_BLOCK_BYTES - 1) / FLOE_BLOCK_BYTES;
}

static inline unsigned floe_shard_of(struct floe_object_id id)
{
    return id.bytes[0] >> 4;
}

/* object.c */
bool floe_object_open_file(floe_object *object, GError **error);
void floe_object_add_block(floe_object *object, struct floe_block_sum block);
void floe_object_drop_blocks(floe_object *object, const GArray *blocks);

/* ledger.c: an object's durable state, in the index. */
typedef void floe_block_fn(void *data, uint64_t block);
char *floe_ledger_tag(floe_txn *txn, struct floe_object_id id);
void floe_ledger_each_block(floe_txn *txn, struct floe_object_id id, floe_block_fn *visit,
                            void *data);
void floe_ledger_add(floe_txn *txn, const floe_object *object, GArray *blocks);
void floe_ledger_remove(floe_txn *txn, struct floe_object_id id);
void floe_ledger_clear(floe_txn *txn, const floe_object *object);

/* flusher.c */
floe_flusher *floe_flusher_new(floe_cache *cache);
void floe_flusher_free(floe_flusher *flusher);
/* Takes over a reference, unless the object is queued already. */
bool floe_flusher_add(floe_flusher *flusher, floe_object *object);
