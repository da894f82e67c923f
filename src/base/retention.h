/* What a cache and a target alike keep: how much of a table's history, and for how long its
 * superseded versions and dropped tables stay. */
#pragma once

#include <stdint.h>

/* As long as the clouds' soft deletes. */
#define FLOE_DEFAULT_RETAIN_MS ((int64_t)7 * 24 * 3600 * 1000)

/* Caches store these numbers. */
enum floe_history {
    FLOE_HISTORY_UNSET = 0,
    FLOE_HISTORY_ALL = 1,
    FLOE_HISTORY_CURRENT = 2,
};

/* "all" or "current"; anything else, NULL too, is unset, whose name is "". */
enum floe_history floe_history_parse(const char *name);
const char *floe_history_name(enum floe_history history);
