/* The Iceberg REST catalog in which a target's tables are registered. An entry only ever points
 * at a version that floefs has written, and one that points elsewhere is never touched.
 * docs/reference/register.md gives the rules. Thread-safe. */
#pragma once

#include "src/push/target/table.h"

typedef struct floe_registry floe_registry;

/* NULL unless the destination names a REST catalog. Borrows it, and makes no request. */
floe_registry *floe_registry_new(const struct floe_destination *destination, int64_t timeout_ms);
void floe_registry_free(floe_registry *registry);

/* Makes every request fail, though not while a table is away from its name. */
void floe_registry_interrupt(floe_registry *registry);

/* Fails with EINVAL if the table at `path` in the target would have no name in the catalog. */
bool floe_registry_check_name(const floe_registry *registry, const char *path, GError **error);

/* Whether a journal's FLOE_PIECE_CATALOG stands for the catalog of the table's target, or in
 * a dry run might come to. */
bool floe_registry_owns(const floe_target_table *table, const struct floe_piece *piece);

/* Has the table's name stand for version `number` of its target table, or a later one; a dry run
 * only looks. Sets "identifier" in `result`, and "registered" if the catalog had to change. Fails
 * with EEXIST if the name is another table's, or someone else has committed to it. Blocks. */
bool floe_registry_advance(floe_registry *registry, floe_target_table *table, const char *path,
                           uint64_t number, json_t *result, GError **error);
