#include "src/store/uri.h"

#include <string.h>

size_t floe_uri_scheme_length(const char *uri)
{
    if (!g_ascii_isalpha(uri[0]))
        return 0;
    size_t length = 1;
    while (g_ascii_isalnum(uri[length]) || (uri[length] && strchr("+-.", uri[length])))
        length++;
    return g_str_has_prefix(uri + length, "://") ? length : 0;
}

/* The length of `start` if `uri` begins with it, in any case; else 0. */
static size_t starts_with(const char *uri, const char *start)
{
    size_t length = strlen(start);
    return g_ascii_strncasecmp(uri, start, length) == 0 ? length : 0;
}

/* What is left must not turn into an absolute path or a URI. */
static const char *skip_dots(const char *path)
{
    while (path[0] == '.' && path[1] == '/' && path[2] != '/' &&
           path[2 + strcspn(path + 2, ":/")] != ':')
        path += 2;
    return path;
}

char *floe_uri_canonical(const char *uri)
{
    size_t length;
    if ((length = starts_with(uri, "s3://")) || (length = starts_with(uri, "s3a://")) ||
        (length = starts_with(uri, "s3n://")))
        return g_strconcat("s3://", uri + length, NULL);
    if ((length = starts_with(uri, "file:///")) ||
        (length = starts_with(uri, "file://localhost/")) ||
        ((length = starts_with(uri, "file:/")) && uri[length] != '/'))
        return g_strconcat("/", uri + length, NULL);
    return g_strdup(skip_dots(uri));
}

char *floe_uri_folder(const char *uri)
{
    char *folder = floe_uri_canonical(uri);
    for (size_t length = strlen(folder); length > 0 && folder[length - 1] == '/'; length--)
        folder[length - 1] = '\0';
    return folder;
}

const char *floe_uri_below(const char *uri, const char *folder)
{
    size_t length = strlen(folder);
    if (strncmp(uri, folder, length) != 0)
        return NULL;
    if (uri[length] == '\0')
        return uri + length;
    return uri[length] == '/' ? uri + length + 1 : NULL;
}

char *floe_uri_join(const char *folder, const char *rest)
{
    return *rest ? g_strconcat(folder, "/", rest, NULL) : g_strdup(folder);
}

char *floe_uri_parent(const char *uri)
{
    const char *slash = strrchr(uri, '/');
    return g_strndup(uri, slash ? (size_t)(slash - uri) : 0);
}

const char *floe_uri_name(const char *uri)
{
    const char *slash = strrchr(uri, '/');
    return slash ? slash + 1 : uri;
}

bool floe_uri_climbs(const char *uri)
{
    return strcmp(floe_uri_name(uri), "..") == 0 || g_str_has_prefix(uri, "../") ||
           strstr(uri, "/../");
}

char *floe_uri_encode(const char *text, const char *keep)
{
    return g_uri_escape_string(text, keep, FALSE);
}
