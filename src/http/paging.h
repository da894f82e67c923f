/* Guards one paged listing, of a store or a catalog, against pages that never end. */
#pragma once

#include "src/base/error.h"

/* Starts zeroed. */
typedef struct floe_paging {
    const char *token; /* of the next page; NULL before the first, and after the last */
    GHashTable *seen;
} floe_paging;

/* Copies a page's token; NULL or "" means that it was the last. Fails with ELOOP. */
bool floe_paging_turn(floe_paging *paging, const char *token, GError **error);

void floe_paging_clear(floe_paging *paging);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(floe_paging, floe_paging_clear)
