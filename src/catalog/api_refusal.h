/* What a catalog means by an answer that is not a success. Bytes in, no I/O. */
#pragma once

#include "src/catalog/auth.h"

/* Sets an error with cause and cure, and a code from api.h's list, in which EAGAIN
 * means that a retry may help. Reads Iceberg's, Nessie's and AWS's error documents.
 * A 404 with any other document says nothing of what the catalog has, and is EPROTO.
 * Returns false. */
bool floe_api_explain(const floe_buffered_request *request, const floe_auth *auth, GError **error);

/* Whether it is the login that is refused, rather than what it may do. */
bool floe_api_blames_login(const floe_buffered_request *request);
