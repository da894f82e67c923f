#include "src/catalog/api_walk.h"

/* Up to its first wildcard, a glob must agree with the path. */
static bool may_match_below(const char *glob, const char *path)
{
    g_autofree char *literal = g_strdelimit(g_strndup(glob, strcspn(glob, "*?[\\")), "/", '.');
    g_autofree char *folder = g_strdelimit(g_strconcat(path, "/", NULL), "/", '.');
    return g_str_has_prefix(literal, folder) || g_str_has_prefix(folder, literal);
}

bool floe_walk_enters(const struct floe_filter *filter, const char *path)
{
    struct floe_filter excluding = {.include = (char *const[]){NULL}, .exclude = filter->exclude};
    if (!floe_filter_wants(&excluding, path))
        return false;
    for (char *const *glob = filter->include; *glob; glob++) {
        if (may_match_below(*glob, path))
            return true;
    }
    return !*filter->include;
}

void floe_walk_note_gap(floe_listing *listing, const char *path, const GError *cause)
{
    g_autoptr(GError) gap =
        g_error_new(FLOE_ERROR, cause->code, "namespace %s: %s", path, cause->message);
    if (listing->gap && strcmp(listing->gap->message, gap->message) <= 0)
        return;
    g_clear_error(&listing->gap);
    listing->gap = g_steal_pointer(&gap);
}
