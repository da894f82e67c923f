/* An object's durable state. One header holds its size, its local bytes and its
 * tag. Its blocks are recorded in groups, as an array of checksums in which 0
 * means absent, so that presence and checksum can never disagree. */
#include "cache/internal.h"

#define GROUP_BLOCKS 64

struct header {
    uint64_t size;
    uint64_t local_bytes;
};

struct floe_key floe_key_of_object(char tag, struct floe_object_id id)
{
    struct floe_key key = floe_key_of(tag);
    floe_key_add(&key, (struct floe_span){id.bytes, sizeof id.bytes});
    return key;
}

static struct floe_key group_key(struct floe_object_id id, uint64_t group)
{
    struct floe_key key = floe_key_of_object('B', id);
    floe_key_add_number(&key, group);
    return key;
}

static bool get_header(floe_txn *txn, struct floe_object_id id, struct header *header,
                       struct floe_span *tag)
{
    struct floe_span fixed;
    if (!floe_txn_get(txn, floe_key_of_object('O', id), tag) ||
        !floe_span_take(tag, sizeof *header, &fixed))
        return false;
    memcpy(header, fixed.data, sizeof *header);
    return header->size <= FLOE_OBJECT_MAX_BYTES;
}

static void put_header(floe_txn *txn, const floe_object *object, uint64_t local_bytes)
{
    struct header header = {object->size, local_bytes};
    g_autoptr(GByteArray) value = g_byte_array_new();
    g_byte_array_append(value, (const uint8_t *)&header, sizeof header);
    floe_array_append(value, floe_span_of_string(object->tag));
    floe_txn_put(txn, floe_key_of_object('O', object->id), floe_span_of_array(value));
}

struct floe_object_state floe_object_peek(floe_txn *txn, struct floe_object_id id)
{
    struct header header;
    struct floe_span tag;
    if (!get_header(txn, id, &header, &tag))
        return (struct floe_object_state){0};
    return (struct floe_object_state){.size_known = true,
                                      .complete = header.local_bytes == header.size,
                                      .size = header.size,
                                      .local_bytes = header.local_bytes};
}

char *floe_ledger_tag(floe_txn *txn, struct floe_object_id id)
{
    struct header header;
    struct floe_span tag;
    return get_header(txn, id, &header, &tag) ? floe_span_to_string(tag) : NULL;
}

struct block_visitor {
    floe_block_fn *visit;
    void *data;
};

static bool visit_group(void *data, struct floe_span key, struct floe_span value)
{
    const struct block_visitor *visitor = data;
    uint64_t sums[GROUP_BLOCKS] = {0};
    memcpy(sums, value.data, MIN(value.size, sizeof sums));
    for (unsigned i = 0; i < GROUP_BLOCKS; i++) {
        if (sums[i] != 0)
            visitor->visit(visitor->data, floe_key_last_number(key) * GROUP_BLOCKS + i);
    }
    return true;
}

void floe_ledger_each_block(floe_txn *txn, struct floe_object_id id, floe_block_fn *visit,
                            void *data)
{
    struct floe_key prefix = floe_key_of_object('B', id);
    floe_txn_scan(txn, prefix, prefix.size, visit_group, &(struct block_visitor){visit, data});
}

/* Records the leading blocks that share a group. Returns how many they are. */
static size_t add_group(floe_txn *txn, const floe_object *object,
                        const struct floe_block_sum *blocks, size_t count, uint64_t *local_bytes)
{
    uint64_t group = blocks[0].block / GROUP_BLOCKS;
    uint64_t sums[GROUP_BLOCKS] = {0};
    struct floe_span old;
    if (floe_txn_get(txn, group_key(object->id, group), &old))
        memcpy(sums, old.data, MIN(old.size, sizeof sums));

    size_t used = 0;
    for (; used < count && blocks[used].block / GROUP_BLOCKS == group; used++) {
        uint64_t *sum = &sums[blocks[used].block % GROUP_BLOCKS];
        if (*sum == 0)
            *local_bytes +=
                MIN(FLOE_BLOCK_BYTES, object->size - blocks[used].block * FLOE_BLOCK_BYTES);
        *sum = blocks[used].sum;
    }
    size_t slots = MIN(GROUP_BLOCKS, floe_block_count(object->size) - group * GROUP_BLOCKS);
    floe_txn_put(txn, group_key(object->id, group),
                 (struct floe_span){(const uint8_t *)sums, slots * sizeof *sums});
    return used;
}

static int compare_blocks(const void *a, const void *b)
{
    const struct floe_block_sum *left = a, *right = b;
    return (left->block > right->block) - (left->block < right->block);
}

void floe_ledger_add(floe_txn *txn, const floe_object *object, GArray *blocks)
{
    uint64_t local_bytes = floe_object_peek(txn, object->id).local_bytes;
    g_array_sort(blocks, compare_blocks);
    for (size_t done = 0; done < blocks->len;)
        done += add_group(txn, object, &g_array_index(blocks, struct floe_block_sum, done),
                          blocks->len - done, &local_bytes);
    put_header(txn, object, local_bytes);
}

void floe_ledger_remove(floe_txn *txn, struct floe_object_id id)
{
    uint64_t blocks = floe_block_count(floe_object_peek(txn, id).size);
    for (uint64_t group = 0; group * GROUP_BLOCKS < blocks; group++)
        floe_txn_delete(txn, group_key(id, group));
    floe_txn_delete(txn, floe_key_of_object('O', id));
}

void floe_ledger_clear(floe_txn *txn, const floe_object *object)
{
    floe_ledger_remove(txn, object->id);
    put_header(txn, object, 0);
}
