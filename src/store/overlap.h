/* Whether two folders, each reached under settings of its own, have files in common. */
#pragma once

#include "src/base/json.h"
#include "src/store/store.h"

/* The servers that `uri` leads to under `settings`, as a static string that another process
 * may compare too. */
const char *floe_store_servers(GHashTable *settings, const char *uri);

/* Whether one canonical folder is the other, or lies in it. Symbolic links and bind
 * mounts are followed. It makes no request, and so goes by the names of servers. */
bool floe_store_overlaps(const char *servers, const char *folder, const char *other_servers,
                         const char *other);

/* If two remote folders would overlap were they on one server, the one that would lie inside;
 * else NULL. */
const char *floe_store_inner(const char *folder, const char *other);

/* The same bucket and path as `uri`, in the store that `like` is in; NULL if the buckets differ. */
char *floe_store_respell(const char *uri, const char *like);

/* What a store shows of the files directly in a folder: an object of [time, tag] by name. Two
 * addresses that show the same files lead to one place. Blocks. */
json_t *floe_store_sample(floe_stores *stores, const char *folder, GError **error);
