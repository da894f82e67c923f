/* Finds the tables of a REST catalog, in namespaces at any depth. */
#pragma once

#include "src/catalog/api_walk.h"
#include "src/catalog/rest/server.h"

/* `path` is the table's folder in the replica, and `route` its URL below the server's root. */
typedef void floe_rest_found_fn(void *data, const char *path, const char *route);

/* Reports each table that the walk's filter wants, perhaps twice; `found` may submit calls, and
 * they end before this returns. Fails as floe_walk_run does. */
bool floe_rest_walk(const struct floe_rest_server *server, floe_walk *walk,
                    floe_rest_found_fn *found, void *data, GError **error);

/* The route of the table at `path`; NULL if the path does not tell. */
char *floe_rest_route(const struct floe_rest_server *server, const char *path);
