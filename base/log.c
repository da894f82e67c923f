#include "base/log.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Besides C0, DEL and C1: Unicode's own line breaks, and what sets the direction of text. */
static bool is_control(gunichar c)
{
    return g_unichar_iscntrl(c) || c == 0x061c || c == 0x200e || c == 0x200f ||
           (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

char *floe_printable(const char *text)
{
    GString *out = g_string_new(NULL);
    while (*text) {
        gunichar c = g_utf8_get_char_validated(text, -1);
        if (!g_unichar_validate(c) || is_control(c)) {
            g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
        } else {
            g_string_append_unichar(out, c);
            text = g_utf8_next_char(text);
        }
    }
    return g_string_free(out, FALSE);
}

char *floe_printable_json(const char *json)
{
    GString *out = g_string_new(NULL);
    for (; *json; json = g_utf8_next_char(json)) {
        gunichar c = g_utf8_get_char(json);
        if (c != '\n' && is_control(c))
            g_string_append_printf(out, "\\u%04x", c);
        else
            g_string_append_unichar(out, c);
    }
    return g_string_free(out, FALSE);
}

static bool stderr_is_log_file(void)
{
    struct stat info;
    return fstat(STDERR_FILENO, &info) == 0 && S_ISREG(info.st_mode) &&
           (fcntl(STDERR_FILENO, F_GETFL) & O_APPEND);
}

void floe_log(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);

    char stamp[32] = "";
    time_t now = time(NULL);
    struct tm utc;
    if (stderr_is_log_file())
        strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ ", gmtime_r(&now, &utc));
    g_autofree char *line = floe_printable(message);
    fprintf(stderr, "%sfloefs: %s\n", stamp, line);
}
