/* Makes full copies: the current snapshot first, then history. The background
 * copier is one of these, and each prefetch has another. They share transfers, so
 * a prefetch merely hurries what is already under way. */
#pragma once

#include "src/replica/replica.h"

typedef struct floe_copier floe_copier;

floe_copier *floe_copier_new(floe_replica *replica, enum floe_priority priority,
                             enum floe_history history);

/* Starts nothing more, and waits for the transfers that it has started. */
void floe_copier_free(floe_copier *copier);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_copier, floe_copier_free)

/* Asks for a version to be copied, after the one that the table is busy with. Does
 * nothing if it has been, or failed too recently. Never waits. */
void floe_copier_offer(floe_copier *copier, uint64_t table, uint64_t version);

/* Whether all that was offered has been tried, within `patience_ms`. */
bool floe_copier_wait(floe_copier *copier, int64_t patience_ms);

/* Why the table's last copy is not complete and durable; NULL if it is. */
char *floe_copier_error(floe_copier *copier, uint64_t table);
