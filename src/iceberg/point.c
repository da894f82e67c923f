#include "src/iceberg/point.h"

#include <string.h>

/* GLib wants the seconds, which people leave out. */
static GDateTime *parse_time(const char *text)
{
    size_t length = strlen(text), date = strlen("2000-01-01"), minute = strlen("2000-01-01T00:00");
    if (length < date || text[4] != '-')
        return NULL;
    g_autoptr(GString) full = g_string_new(text);
    if (length == date)
        g_string_append(full, "T00:00:00");
    else if (length >= minute && text[minute] != ':')
        g_string_insert(full, (gssize)minute, ":00");
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    return g_date_time_new_from_iso8601(full->str, utc);
}

struct floe_point floe_point_parse(const char *text)
{
    if (!text || !*text)
        return (struct floe_point){FLOE_POINT_NONE, 0, ""};
    gint64 id;
    if (g_ascii_string_to_signed(text, 10, G_MININT64 + 1, G_MAXINT64, &id, NULL))
        return (struct floe_point){FLOE_POINT_SNAPSHOT, id, text};
    g_autoptr(GDateTime) time = parse_time(text);
    if (!time)
        return (struct floe_point){FLOE_POINT_NAME, 0, text};
    int64_t ms = g_date_time_to_unix(time) * 1000 + g_date_time_get_microsecond(time) / 1000;
    return (struct floe_point){FLOE_POINT_TIME, ms, text};
}
