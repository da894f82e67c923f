/* Google Cloud Storage as a store. Objects are read and removed through the XML API. Listings
 * and uploads use the JSON API, which emulators speak too, unless the login is an HMAC key. */
#pragma once

#include "src/store/cloud.h"

/* Borrows its arguments. Bad settings are reported only when GCS is asked for. */
struct floe_backend *floe_gcs_store_new(floe_http *http, GHashTable *settings,
                                        floe_vended_credentials *vended, int64_t timeout_ms);

/* The writing side: sink.c. */
extern const struct floe_sink floe_gcs_sink;
