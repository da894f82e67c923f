#include "src/cli/conceal.h"

#include "src/catalog/source.h"

#include <string.h>

#define SECRET_SETTING "^(--set=)?(header\\.[^=]*|[\\w.-]*(secret-access-key|token|credential))="

static char *concealed(const char *argument)
{
    g_autoptr(GRegex) regex = g_regex_new(SECRET_SETTING, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(regex, argument, 0, &match) ? g_match_info_fetch(match, 0)
                                                     : floe_source_without_password(argument);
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
