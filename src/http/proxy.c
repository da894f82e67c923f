#include "src/http/proxy.h"

#include "src/base/setting.h"
#include "src/base/uri.h"

#include <string.h>

const char *floe_proxy_variable(const char *url)
{
    bool is_secure = g_ascii_strncasecmp(url, "https:", strlen("https:")) == 0;
    const char *names[] = {is_secure ? "https_proxy" : "http_proxy",
                           is_secure ? "HTTPS_PROXY" : "HTTP_PROXY", "all_proxy", "ALL_PROXY"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        if (floe_variable(names[i]))
            return names[i];
    }
    return NULL;
}

/* "USER:PASSWORD", decoded; NULL if the address has none. */
static char *login_of(const char *address)
{
    size_t scheme_length = floe_uri_scheme_length(address);
    const char *start = scheme_length > 0 ? address + scheme_length + strlen("://") : address;
    const char *end = strrchr(start, '@');
    char *decoded = end ? g_uri_unescape_segment(start, end, NULL) : NULL;
    return decoded || !end ? decoded : g_strndup(start, (size_t)(end - start));
}

GStrv floe_proxy_secrets(const char *url)
{
    const char *variable = floe_proxy_variable(url);
    g_autofree char *login = variable ? login_of(g_getenv(variable)) : NULL;
    const char *colon = login ? strchr(login, ':') : NULL;
    g_autofree char *basic = colon ? g_base64_encode((const guchar *)login, strlen(login)) : NULL;
    return g_strdupv((char *[]){basic, colon ? (char *)colon + 1 : NULL, NULL});
}
