#include "src/base/retention.h"

#include <glib.h>

enum floe_history floe_history_parse(const char *name)
{
    if (name && g_ascii_strcasecmp(name, "all") == 0)
        return FLOE_HISTORY_ALL;
    return name && g_ascii_strcasecmp(name, "current") == 0 ? FLOE_HISTORY_CURRENT
                                                            : FLOE_HISTORY_UNSET;
}

const char *floe_history_name(enum floe_history history)
{
    return (const char *[]){"", "all", "current"}[history];
}
