/* Credentials that were fetched from somewhere, and may expire. Counted, and
 * immutable once they are shared. */
#pragma once

#include "src/http/sigv4.h"

#include <stdatomic.h>
#include <stdint.h>

#define FLOE_NEVER INT64_MAX

typedef struct floe_credentials {
    atomic_uint references;
    struct floe_access_key access_key; /* all NULL: anonymous */
    int64_t expiry_ms;                 /* by the wall clock, or FLOE_NEVER */
    char *origin; /* for messages: where they came from, or why there are none */
} floe_credentials;

/* Copies the credentials. */
floe_credentials *floe_credentials_new(struct floe_access_key access_key, int64_t expiry_ms);
floe_credentials *floe_credentials_ref(floe_credentials *credentials);
void floe_credentials_unref(floe_credentials *credentials);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_credentials, floe_credentials_unref)
