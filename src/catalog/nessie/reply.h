/* What Nessie's replies have in common. Whatever is amiss fails with EBADMSG. */
#pragma once

#include "src/catalog/api.h"

/* Nessie may send fewer or more. A page of tables parses to about 1 MB. */
#define FLOE_NESSIE_PAGE_SIZE "500"

/* Whether `text`, which may be NULL, is spelled as a commit's hash. No reference may be. */
bool floe_nessie_is_hash(const char *text);

/* Fails, saying that a reply lacks `what`. */
bool floe_nessie_lacks(GError **error, const char *what);

/* The array that a page holds under `key`, borrowed. Turns `pages` to the next one. */
json_t *floe_nessie_page(const json_t *reply, const char *key, floe_paging *pages, GError **error);
