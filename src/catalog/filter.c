#include "src/catalog/filter.h"

#include <fnmatch.h>
#include <glib.h>
#include <string.h>

static bool matches_from(const char *glob, const char *path)
{
    g_autofree char *dotted = g_strdelimit(g_strdup(path), "/", '.');
    /* A namespace's dot must stand where the path has a slash. */
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *folder = g_strndup(dotted, (size_t)(slash - path));
        if (fnmatch(glob, folder, 0) == 0)
            return true;
    }
    return fnmatch(glob, path, FNM_LEADING_DIR) == 0 || fnmatch(glob, dotted, 0) == 0;
}

static bool matches_any(const struct floe_filter *filter, char *const *globs, const char *path)
{
    const char *slash = filter->has_ref_folders ? strchr(path, '/') : NULL;
    for (; *globs; globs++) {
        if (matches_from(*globs, path) || (slash && matches_from(*globs, slash + 1)))
            return true;
    }
    return false;
}

bool floe_filter_names(const struct floe_filter *filter, const char *path)
{
    return matches_any(filter, filter->include, path);
}

bool floe_filter_wants(const struct floe_filter *filter, const char *path)
{
    /* A source that is one table has nothing to choose among. */
    return !*path || ((!*filter->include || floe_filter_names(filter, path)) &&
                      !matches_any(filter, filter->exclude, path));
}
