/* S3, and servers that speak its API, as a store. */
#pragma once

#include "src/auth/provider.h"
#include "src/http/http.h"
#include "src/store/backend.h"
#include "src/store/s3/location.h"
#include "src/store/sink.h"
#include "src/store/vended.h"

/* Borrows its arguments. Bad settings are reported only when S3 is asked for. */
struct floe_backend *floe_s3_store_new(floe_http *http, floe_vended_credentials *vended,
                                       floe_credential_provider *provider);

/* The writing side: sink.c. Borrows its arguments. */
struct floe_sink *floe_s3_sink_new(floe_http *http, struct floe_s3_access *access);
void floe_s3_sink_free(struct floe_sink *base);
