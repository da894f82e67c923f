/* Lengths of time in messages. */
#pragma once

#include <stdint.h>

/* Exact, and as an option would take it: "7d", "1h30m", "500ms", "0s". Free it with g_free. */
char *floe_duration_text(int64_t duration_ms);
