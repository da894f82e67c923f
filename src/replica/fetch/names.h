/* The live files that one file names. Working out their names and objects needs no
 * transaction, so it is done first, and they are then indexed together. */
#pragma once

#include "src/replica/fetch/reuse.h"

typedef struct floe_names floe_names;

/* `uuid_hash` is for their nodes. */
floe_names *floe_names_new(uint32_t uuid_hash);
void floe_names_free(floe_names *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_names, floe_names_free)

void floe_names_add(floe_names *names, const floe_table *table, const struct floe_reference *file);

/* About how much memory they hold. */
size_t floe_names_bytes(const floe_names *names);

/* Has each checked for a path that is used again, before they are indexed. */
bool floe_names_screen(floe_names *names, floe_index *index, floe_reuse *reuse, GError **error);

/* Finds or makes each one's node, and appends a struct floe_link to it to `links`. Fails
 * with EEXIST or ENOTDIR if a name is taken by something else. */
bool floe_names_index(const floe_names *names, floe_txn *txn, const floe_table *table,
                      GArray *links, GError **error);
