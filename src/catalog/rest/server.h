/* A REST catalog's server, as its /v1/config describes it. */
#pragma once

#include "src/catalog/api.h"

struct floe_rest_server {
    floe_api *api;
    GHashTable *settings; /* the user's */

    /* Known once it is configured: */
    char *root;         /* "/v1", with the prefix */
    char *separator;    /* between the levels of a namespace; not encoded */
    char *page_size;    /* or NULL */
    json_t *properties; /* its defaults, under its overrides */
};

/* Asks for /v1/config. After a failure, what was known before still holds. */
bool floe_rest_configure(struct floe_rest_server *server, GError **error);
void floe_rest_server_clear(struct floe_rest_server *server);

/* A name as one segment of a URL's path. */
char *floe_rest_segment(const char *name);
