/* Azure Blob Storage and ADLS as a store. Both are reached through the Blob API. */
#pragma once

#include "src/store/cloud.h"

/* Borrows its arguments. Bad settings are reported only when Azure is asked for. */
struct floe_backend *floe_azure_store_new(floe_http *http, GHashTable *settings,
                                          floe_vended_credentials *vended, int64_t timeout_ms);

/* The server of the account in `uri`; NULL if the settings give none. Free it. */
char *floe_azure_endpoint(GHashTable *settings, const char *uri);

/* The writing side: sink.c. */
extern const struct floe_sink floe_azure_sink;
