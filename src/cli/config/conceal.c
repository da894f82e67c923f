#include "src/cli/config/conceal.h"

#include "src/catalog/source.h"
#include "src/cli/config/settings.h"

#include <string.h>

/* Where a setting may begin: alone, after "--set=", or among fstab's options. */
#define SETTING "(?:^|(?<=,)|(?<=set=))(header\\.[^=]*|[\\w.-]+)="

static char *concealed(const char *argument)
{
    g_autoptr(GRegex) regex = g_regex_new(SETTING, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(regex, argument, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *key = g_match_info_fetch(match, 1);
        int end;
        g_match_info_fetch_pos(match, 0, NULL, &end);
        if (g_str_has_prefix(key, "header.") || floe_setting_is_credential(key))
            return g_strndup(argument, (size_t)end);
    }
    return floe_source_without_password(argument);
}

GStrv floe_arguments_conceal(char **arguments)
{
    GStrv copy = g_strdupv(arguments);
    for (; *arguments; arguments++) {
        g_autofree char *shown = strpbrk(*arguments, "=@") ? concealed(*arguments) : NULL;
        if (!shown)
            continue;
        size_t size = strlen(*arguments);
        memset(*arguments, 0, size);
        g_strlcpy(*arguments, shown, size + 1);
    }
    return copy;
}
