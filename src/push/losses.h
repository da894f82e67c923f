/* The tables that a followed source has lost, and whether they are enough for a hold, during which
 * nothing is pruned. docs/reference/push.md gives the rule. The caller keeps threads apart. */
#pragma once

#include "src/catalog/catalog.h"
#include "src/iceberg/metadata.h"

typedef struct floe_losses floe_losses;

floe_losses *floe_losses_new(void);
void floe_losses_free(floe_losses *losses);

/* Takes the wanted entries of a listing that has no gap, and its groups if it names any. A group
 * that is gone is a deleted reference, and no loss. */
void floe_losses_note_listing(floe_losses *losses, const GPtrArray *entries, GPtrArray *groups);

/* Takes a version of a listed table. */
void floe_losses_note_table(floe_losses *losses, const char *path, const floe_metadata *metadata);

/* How many tables have been lost within `retain_ms`, if that is much; else 0. */
unsigned floe_losses_count_held(floe_losses *losses, int64_t retain_ms);
