/* Polls the catalog, and publishes each table's newest version once it is loaded
 * and durable. A failed or stale answer changes nothing. */
#pragma once

#include "src/replica/replica.h"

typedef struct floe_follower floe_follower;

floe_follower *floe_follower_new(floe_replica *replica);

/* Ends the thread, if there is one; interrupt the replica first. */
void floe_follower_stop(floe_follower *follower);
void floe_follower_free(floe_follower *follower);

/* Makes the replica ready to mount. A warm one already is. A cold one has its
 * tables listed and, if it is a single table, that table published. */
bool floe_follower_prepare(floe_follower *follower, GError **error);

/* From now on, polls on a thread of its own and feeds the background copier. */
void floe_follower_start(floe_follower *follower);

/* Polls now and waits for the outcome. Fails if the catalog cannot be listed; a
 * table that cannot be loaded has that in its health instead. */
bool floe_follower_poll(floe_follower *follower, GError **error);

/* Ends once the table's newest version is published. */
floe_task *floe_follower_publish(floe_follower *follower, uint64_t table,
                                 enum floe_priority priority);

/* Why the last poll failed, or missed tables; else NULL. */
char *floe_follower_error(floe_follower *follower);

/* How long the replica may have been behind the primary; negative if unknown. */
double floe_follower_lag_s(floe_follower *follower, floe_txn *txn, const floe_table *table);
