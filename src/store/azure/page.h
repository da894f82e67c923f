/* Azure's listings, and the dates in them. Bytes in, no I/O. */
#pragma once

#include "src/store/cloud.h"

/* The metadata that marks the empty blob which stands in for an upload while it is cleared. */
#define FLOE_AZURE_STAND_IN "floefs_clearing"

/* Parses a List Blobs result, without stand-ins. Free `*next_token` even after a failure. */
bool floe_azure_page_parse(struct floe_span xml, floe_cloud_entry_fn *visit, void *data,
                           char **next_token, GError **error);

/* "x-ms-date: ...", in the form that listings use. */
char *floe_azure_date_header(time_t time);
