/* How long superseded versions and dropped tables stay, in a cache and in a target alike. */
#pragma once

#include <stdint.h>

/* As long as the clouds' soft deletes. */
#define FLOE_DEFAULT_RETAIN_MS ((int64_t)7 * 24 * 3600 * 1000)
