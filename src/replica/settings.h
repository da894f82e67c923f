/* Values that a cache keeps from run to run. */
#pragma once

#include "src/replica/replica.h"

/* NULL stands for one that is absent. */
char *floe_setting_get(floe_txn *txn, const char *name);
void floe_setting_put(floe_txn *txn, const char *name, const char *value);
int64_t floe_setting_get_number(floe_txn *txn, const char *name, int64_t fallback);
void floe_setting_put_number(floe_txn *txn, const char *name, int64_t value);

/* Checks that the cache is this source's, or makes it so. Records the settings of
 * this run in it, or for one that only looks, takes them from it. */
bool floe_settings_claim(floe_index *index, struct floe_replica_config *config, GError **error);

/* Every root that the cache has been mounted as. */
GStrv floe_settings_roots(floe_txn *txn);

/* A cache is pinned from a run with --at until one without has heard from the catalog. */
bool floe_settings_are_pinned(floe_txn *txn);
void floe_settings_unpin(floe_txn *txn);

/* All that tells this source from others at the same address, as one string. */
char *floe_settings_selection(const struct floe_catalog_config *config);
