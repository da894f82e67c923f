/* Tables that have left their names, in the index: by a drop, by a rename, or because another
 * table took the name. src/replica/sync/hold.h judges which of them the replica has lost. All times
 * are by the retention's clock. */
#pragma once

#include "src/replica/index/version.h"

/* Caches store these bits. */
enum floe_drop_flag {
    FLOE_DROP_WEIGHED = 1 << 0,  /* against the limits of a hold; until then it never expires */
    FLOE_DROP_EXEMPT = 1 << 1,   /* it was turned off, or its Nessie reference was deleted */
    FLOE_DROP_REFILLED = 1 << 2, /* the table that took its name has had half of its rows */
    FLOE_DROP_HELD = 1 << 3,
    FLOE_DROP_ACCEPTED = 1 << 4, /* by --accept-drops */
    FLOE_DROP_TEMPORARY = 1 << 5,
};

/* It lasts as long as its `version` does. */
struct floe_drop {
    uint64_t table;
    uint64_t version;  /* the last that the table showed under this name */
    uint64_t complete; /* the last whose current snapshot was local, or 0 */
    uint64_t flags;
    int64_t listed_ms;  /* when a listing first lacked it */
    int64_t weighed_ms; /* when its retention began */
};

/* A new array of every struct floe_drop. */
GArray *floe_drop_list(floe_txn *txn);

bool floe_drop_any_unweighed(floe_txn *txn);

/* False if there is none. */
bool floe_drop_get(floe_txn *txn, uint64_t version, struct floe_drop *drop);
void floe_drop_put(floe_txn *txn, const struct floe_drop *drop);
void floe_drop_remove(floe_txn *txn, uint64_t version);

/* Whether a table is dropped, under a hold. */
bool floe_table_is_held(floe_txn *txn, const floe_table *table);

/* When the catalog's listings began and ceased to have a table's name. It is all zero for a name
 * that was there before any was recorded. */
struct floe_presence {
    int64_t appeared_ms;
    int64_t left_ms;
    uint32_t was_followed; /* a listing shortly before `appeared_ms` lacked it */
    uint32_t left_flags;   /* FLOE_DROP_EXEMPT or FLOE_DROP_TEMPORARY, for its drop */
};

struct floe_presence floe_presence_get(floe_txn *txn, uint64_t table);
void floe_presence_put(floe_txn *txn, uint64_t table, const struct floe_presence *presence);

static inline bool floe_presence_is_temporary(const struct floe_presence *presence, int64_t now_ms)
{
    return presence->was_followed && now_ms - presence->appeared_ms < FLOE_TEMPORARY_MS;
}
