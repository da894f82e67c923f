/* Times as catalogs and stores write them. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* Microseconds since 1970 of an ISO 8601 time, which is in UTC unless it has an offset. Gives
 * `fallback` for NULL or anything else. */
static inline int64_t floe_iso_time_us(const char *text, int64_t fallback)
{
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) time = text ? g_date_time_new_from_iso8601(text, utc) : NULL;
    if (!time)
        return fallback;
    return g_date_time_to_unix(time) * G_USEC_PER_SEC + g_date_time_get_microsecond(time);
}

/* The same in milliseconds, or 0. */
static inline int64_t floe_iso_time_ms(const char *text)
{
    return floe_iso_time_us(text, 0) / 1000;
}
