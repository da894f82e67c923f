#include "src/cli/config/suggest.h"

#include "src/catalog/spelling.h"

char *floe_suggest(const char *typed, const GPtrArray *names)
{
    bool is_near;
    const char *nearest = floe_nearest_name(typed, names, &is_near);
    return is_near ? g_strdup_printf("; did you mean %s?", nearest) : g_strdup("");
}
