/* Removes from a depot the files that floefs has recorded as its own and that no retained
 * version reaches. Reach is read from the target itself. */
#pragma once

#include "src/push/target/table.h"

struct floe_pruned {
    uint64_t files;
    uint64_t bytes;
    bool has_more; /* a later prune may remove more, with nothing pushed meanwhile */
};

/* A prune reads every retained manifest, so a depot that stays open has one only this often. */
int64_t floe_prune_period_ms(const floe_depot *depot);

/* Retains the highest version, and those superseded less than the retention ago. The depot
 * and its retention have been settled. A dry run only counts. Gives way to a push that is
 * committing, with ESTALE. */
bool floe_prune(floe_depot *depot, struct floe_pruned *pruned, GError **error);
