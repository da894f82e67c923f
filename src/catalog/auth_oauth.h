/* An OAuth2 access token, got with client credentials and renewed before it expires. */
#pragma once

#include "src/http/buffered_request.h"

typedef struct floe_oauth floe_oauth;

struct floe_oauth_config {
    const char *url;        /* of the token endpoint */
    const char *credential; /* ID:SECRET, or SECRET */
    /* Optional: */
    const char *scope;
    const char *audience;
    const char *resource;
    const char *ca_file; /* the one string that is borrowed */
};

floe_oauth *floe_oauth_new(const struct floe_oauth_config *config, floe_http *http);
void floe_oauth_free(floe_oauth *oauth);

/* Blocks if it must fetch one. Valid until the next call. */
const char *floe_oauth_token(floe_oauth *oauth, GError **error);

/* The token in use, with no request; NULL if there is none. */
const char *floe_oauth_current(const floe_oauth *oauth);

/* Gives up the token in use. */
void floe_oauth_forget(floe_oauth *oauth);
