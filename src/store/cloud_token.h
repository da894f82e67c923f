/* Bearer tokens from an OAuth 2 endpoint, as a source for a credential provider. */
#pragma once

#include "src/auth/provider.h"

/* Gives the endpoint's URL and the form to post there, reading any file afresh. A relative
 * path starts from `cwd`, which a daemon has left by then. */
typedef bool floe_token_form_fn(GHashTable *settings, const char *cwd, char **url, GString *form,
                                GError **error);

/* The credentials' `session_token` is the token. `cure` is advice for a login that is refused. */
struct floe_credential_source *floe_token_source_new(GHashTable *settings, int64_t timeout_ms,
                                                     floe_token_form_fn *fill, const char *cure);

/* A small file of secrets, without white space around it. `origin` says who named it. */
char *floe_token_file_read(const char *path, const char *cwd, const char *origin, GError **error);
