#include "src/cli/units.h"

#include <string.h>

#define MAX_DURATION_MS 1e13

static const struct {
    const char *name;
    double ms;
} time_units[] = {{"d", 86400e3}, {"h", 3600e3}, {"ms", 1}, {"min", 60e3}, {"m", 60e3}, {"s", 1e3}};

static bool take_unit(const char **text, double *unit_ms)
{
    for (size_t i = 0; i < G_N_ELEMENTS(time_units); i++) {
        size_t length = strlen(time_units[i].name);
        if (g_ascii_strncasecmp(*text, time_units[i].name, length) == 0) {
            *text += length;
            *unit_ms = time_units[i].ms;
            return true;
        }
    }
    return false;
}

bool floe_duration_parse(const char *text, int64_t *duration_ms)
{
    double total_ms = 0;
    unsigned parts = 0;
    for (text += strspn(text, " "); *text; text += strspn(text, " "), parts++) {
        g_autofree char *digits = g_strndup(text, strspn(text, G_CSET_DIGITS "."));
        char *end;
        double number = g_ascii_strtod(digits, &end), unit_ms = 1e3;
        if (end == digits || *end)
            return false;
        text += strlen(digits);
        text += strspn(text, " ");
        if (!take_unit(&text, &unit_ms) && (*text || parts > 0))
            return false;
        total_ms += number * unit_ms;
    }
    *duration_ms = (int64_t)MIN(total_ms + 0.5, MAX_DURATION_MS);
    return parts > 0;
}

struct floe_words floe_duration_words(double seconds)
{
    struct floe_words words;
    if (seconds < 120)
        g_snprintf(words.text, sizeof words.text, "%.0fs", seconds);
    else if (seconds < 2 * 3600)
        g_snprintf(words.text, sizeof words.text, "%.0fm", seconds / 60);
    else if (seconds < 2 * 86400)
        g_snprintf(words.text, sizeof words.text, "%.0fh", seconds / 3600);
    else
        g_snprintf(words.text, sizeof words.text, "%.0fd", seconds / 86400);
    return words;
}

struct floe_words floe_count_words(uint64_t count, const char *noun)
{
    struct floe_words words;
    g_snprintf(words.text, sizeof words.text, "%" G_GUINT64_FORMAT " %s%s", count, noun,
               count == 1 ? "" : "s");
    return words;
}

struct floe_words floe_size_words(uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 999.95; unit++)
        size /= 1000;
    struct floe_words words;
    g_snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, size, units[unit]);
    return words;
}
