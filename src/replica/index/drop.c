#include "src/replica/index/drop.h"

#include "src/replica/index/keys.h"

static bool add_drop(void *drops, struct floe_span key, struct floe_span value)
{
    if (value.size == sizeof(struct floe_drop))
        g_array_append_vals(drops, value.data, 1);
    return true;
}

GArray *floe_drop_list(floe_txn *txn)
{
    GArray *drops = g_array_new(FALSE, FALSE, sizeof(struct floe_drop));
    floe_txn_scan(txn, floe_key_of(FLOE_KEY_DROP), 1, add_drop, drops);
    return drops;
}

bool floe_drop_any_unweighed(floe_txn *txn)
{
    g_autoptr(GArray) drops = floe_drop_list(txn);
    for (guint i = 0; i < drops->len; i++) {
        if (!(g_array_index(drops, struct floe_drop, i).flags & FLOE_DROP_WEIGHED))
            return true;
    }
    return false;
}

static bool get_struct(floe_txn *txn, struct floe_key key, void *record, size_t size)
{
    struct floe_span value;
    if (!floe_txn_get(txn, key, &value) || value.size != size)
        return false;
    memcpy(record, value.data, size);
    return true;
}

bool floe_drop_get(floe_txn *txn, uint64_t version, struct floe_drop *drop)
{
    return get_struct(txn, floe_key_of_number(FLOE_KEY_DROP, version), drop, sizeof *drop);
}

void floe_drop_put(floe_txn *txn, const struct floe_drop *drop)
{
    floe_txn_put(txn, floe_key_of_number(FLOE_KEY_DROP, drop->version),
                 (struct floe_span){(const uint8_t *)drop, sizeof *drop});
}

void floe_drop_remove(floe_txn *txn, uint64_t version)
{
    floe_txn_delete(txn, floe_key_of_number(FLOE_KEY_DROP, version));
}

bool floe_table_is_held(floe_txn *txn, const floe_table *table)
{
    struct floe_drop drop;
    return table->state == FLOE_TABLE_DROPPED && floe_drop_get(txn, table->published, &drop) &&
           drop.flags & FLOE_DROP_HELD;
}

struct floe_presence floe_presence_get(floe_txn *txn, uint64_t table)
{
    struct floe_presence presence = {0};
    get_struct(txn, floe_key_of_number(FLOE_KEY_PRESENCE, table), &presence, sizeof presence);
    return presence;
}

void floe_presence_put(floe_txn *txn, uint64_t table, const struct floe_presence *presence)
{
    floe_txn_put(txn, floe_key_of_number(FLOE_KEY_PRESENCE, table),
                 (struct floe_span){(const uint8_t *)presence, sizeof *presence});
}
