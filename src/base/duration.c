#include "src/base/duration.h"

#include <glib.h>
#include <inttypes.h>

char *floe_duration_text(int64_t duration_ms)
{
    static const struct {
        const char *name;
        int64_t ms;
    } units[] = {{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};
    GString *text = g_string_new(duration_ms > 0 ? NULL : "0s");
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
        if (duration_ms >= units[i].ms)
            g_string_append_printf(text, "%" PRId64 "%s", duration_ms / units[i].ms, units[i].name);
        duration_ms %= units[i].ms;
    }
    return g_string_free(text, FALSE);
}
