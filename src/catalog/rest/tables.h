/* Changes to a REST catalog's entries. None touches a table's files. Each call blocks, and fails
 * as struct floe_api_reply says. `levels` is a namespace, NULL-terminated. */
#pragma once

#include "src/catalog/rest/server.h"

/* What a name stands for. */
typedef struct floe_rest_entry {
    char *uuid;     /* "" if the table has none; NULL if there is no table */
    char *location; /* of its metadata file; "" if the catalog does not say */
} floe_rest_entry;

void floe_rest_entry_clear(floe_rest_entry *entry);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(floe_rest_entry, floe_rest_entry_clear)

/* An absent table is no failure. */
bool floe_rest_look_up(struct floe_rest_server *server, char *const *levels, const char *name,
                       floe_rest_entry *entry, GError **error);

/* Makes each level that is missing. */
bool floe_rest_make_namespace(struct floe_rest_server *server, char *const *levels, GError **error);

/* A catalog that cannot overwrite fails as for a name that is taken, with EPROTO. */
bool floe_rest_register(struct floe_rest_server *server, char *const *levels, const char *name,
                        const char *location, bool overwrites, GError **error);

bool floe_rest_rename(struct floe_rest_server *server, char *const *levels, const char *from,
                      const char *to, GError **error);

/* Without a purge. An absent table is no failure. */
bool floe_rest_drop(struct floe_rest_server *server, char *const *levels, const char *name,
                    GError **error);
