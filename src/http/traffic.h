/* The transfer engine's counts, as metrics. */
#pragma once

#include "src/http/http.h"

/* Adds up the counts of some engines. */
void floe_traffic_write(GString *out, floe_http *const *engines, size_t count);
