/* Credentials that were fetched from somewhere, and may expire. Counted, and
 * immutable once they are shared. */
#pragma once

#include "src/http/sigv4.h"

#include <stdatomic.h>
#include <stdint.h>

#define FLOE_NEVER INT64_MAX

typedef struct floe_keys {
    atomic_uint references;
    struct floe_credentials credentials; /* all NULL: anonymous */
    int64_t expiry_ms;                   /* by the wall clock, or FLOE_NEVER */
    char *origin; /* for messages: where they came from, or why there are none */
} floe_keys;

/* Copies the credentials. */
floe_keys *floe_keys_new(struct floe_credentials credentials, int64_t expiry_ms);
floe_keys *floe_keys_ref(floe_keys *keys);
void floe_keys_unref(floe_keys *keys);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_keys, floe_keys_unref)
