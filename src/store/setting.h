/* Settings and variables. One that is empty counts as unset, and gives NULL. */
#pragma once

#include <glib.h>

static inline const char *floe_variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}

/* A setting, else a variable, whose name may be NULL. */
static inline const char *floe_setting(GHashTable *settings, const char *key, const char *variable)
{
    const char *value = g_hash_table_lookup(settings, key);
    if (value && *value)
        return value;
    return variable ? floe_variable(variable) : NULL;
}
