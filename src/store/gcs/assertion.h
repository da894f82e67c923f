/* The signed JWT with which a Google service account asks for a token. */
#pragma once

#include "src/base/json.h"

/* Fills an empty form for the token endpoint at `url`. False if the account's JSON key `file`
 * lacks an address or an RSA key. */
bool floe_gcs_add_assertion(const json_t *file, const char *url, GString *form);
