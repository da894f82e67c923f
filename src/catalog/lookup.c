#include "src/catalog/lookup.h"

#include "src/iceberg/pathmap.h"

/* In an --include with more, every dot parts two levels. */
#define MAX_DOUBTFUL_DOTS 3

struct floe_lookup {
    const struct floe_filter *filter;
    char *prefix;         /* "REFERENCE/", or "" */
    GHashTable *findings; /* path -> enum floe_finding */
};

floe_lookup *floe_lookup_new(const struct floe_filter *filter, const char *ref_folder)
{
    floe_lookup *lookup = g_new(floe_lookup, 1);
    *lookup = (floe_lookup){
        .filter = filter,
        .prefix = g_strconcat(ref_folder, *ref_folder ? "/" : "", NULL),
        .findings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    return lookup;
}

void floe_lookup_free(floe_lookup *lookup)
{
    g_free(lookup->prefix);
    g_hash_table_unref(lookup->findings);
    g_free(lookup);
}

void floe_lookup_note(floe_lookup *lookup, const char *path, enum floe_finding finding)
{
    if (*lookup->filter->include)
        g_hash_table_insert(lookup->findings, g_strdup(path), GINT_TO_POINTER(finding));
}

GStrv floe_lookup_levels(const char *path)
{
    g_auto(GStrv) levels = g_strsplit(path, "/", -1);
    for (char **level = levels; *level; level++) {
        g_autofree char *name = floe_pathmap_unsegment(*level);
        g_autofree char *segment = name ? floe_pathmap_segment(name) : NULL;
        if (g_strcmp0(segment, *level) != 0)
            return NULL;
        g_free(*level);
        *level = g_steal_pointer(&name);
    }
    return g_steal_pointer(&levels);
}

/* The paths of the tables that a glob may spell out; none if it has a wildcard. */
static GPtrArray *spell_paths(const floe_lookup *lookup, const char *glob)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    if (strpbrk(glob, FLOE_GLOB_SPECIALS))
        return paths;
    bool has_slash = strchr(glob, '/');
    unsigned dots = 0;
    for (const char *c = glob; *c && !has_slash; c++)
        dots += *c == '.';
    unsigned spellings = dots <= MAX_DOUBTFUL_DOTS ? 1U << dots : 1;
    for (unsigned kept_dots = 0; kept_dots < spellings; kept_dots++) {
        g_autofree char *path = g_strdup(glob);
        unsigned bits = kept_dots;
        for (char *dot = strchr(path, '.'); dot && !has_slash; dot = strchr(dot + 1, '.')) {
            *dot = bits & 1 ? '.' : '/';
            bits >>= 1;
        }
        g_auto(GStrv) levels = floe_lookup_levels(path);
        if (!levels)
            continue;
        g_ptr_array_add(paths, g_strconcat(lookup->prefix, path, NULL));
        if (*lookup->prefix && g_str_has_prefix(path, lookup->prefix))
            g_ptr_array_add(paths, g_steal_pointer(&path));
    }
    return paths;
}

static bool matches_a_table(const floe_lookup *lookup, char *glob)
{
    struct floe_filter one = {.include = (char *const[]){glob, NULL},
                              .has_ref_folders = lookup->filter->has_ref_folders};
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, lookup->findings);
    for (void *path, *finding; g_hash_table_iter_next(&iter, &path, &finding);) {
        if (GPOINTER_TO_INT(finding) == FLOE_FINDING_TABLE && floe_filter_names(&one, path))
            return true;
    }
    return false;
}

static bool has_finding(const floe_lookup *lookup, const GPtrArray *paths,
                        enum floe_finding finding)
{
    for (guint i = 0; i < paths->len; i++) {
        if (g_hash_table_lookup(lookup->findings, paths->pdata[i]) == GINT_TO_POINTER(finding))
            return true;
    }
    return false;
}

GStrv floe_lookup_paths(const floe_lookup *lookup)
{
    GPtrArray *due = g_ptr_array_new();
    for (char *const *glob = lookup->filter->include; *glob; glob++) {
        g_autoptr(GPtrArray) paths = spell_paths(lookup, *glob);
        if (paths->len == 0 || has_finding(lookup, paths, FLOE_FINDING_TABLE) ||
            matches_a_table(lookup, *glob))
            continue;
        for (guint i = 0; i < paths->len; i++) {
            const char *path = paths->pdata[i];
            bool is_asked = g_hash_table_contains(lookup->findings, path) ||
                            g_ptr_array_find_with_equal_func(due, path, g_str_equal, NULL);
            if (!is_asked && floe_filter_wants(lookup->filter, path))
                g_ptr_array_add(due, g_strdup(path));
        }
    }
    g_ptr_array_add(due, NULL);
    return (GStrv)g_ptr_array_free(due, FALSE);
}

bool floe_lookup_is_named(const floe_lookup *lookup, const char *path)
{
    for (char *const *glob = lookup->filter->include; *glob; glob++) {
        g_autoptr(GPtrArray) paths = spell_paths(lookup, *glob);
        if (g_ptr_array_find_with_equal_func(paths, path, g_str_equal, NULL))
            return true;
    }
    return false;
}

/* A glob that matches tables below it names a namespace, whose other tables only a listing shows.
 */
static bool is_answered(const floe_lookup *lookup, char *glob)
{
    g_autoptr(GPtrArray) paths = spell_paths(lookup, glob);
    if (has_finding(lookup, paths, FLOE_FINDING_TABLE))
        return true;
    if (has_finding(lookup, paths, FLOE_FINDING_UNKNOWN) || matches_a_table(lookup, glob))
        return false;
    return has_finding(lookup, paths, FLOE_FINDING_ABSENT);
}

bool floe_lookup_covers(const floe_lookup *lookup, const char *path)
{
    for (char *const *glob = lookup->filter->include; *glob; glob++) {
        if (floe_glob_may_match_below(*glob, path) && !is_answered(lookup, *glob))
            return false;
    }
    return *lookup->filter->include;
}

bool floe_lookup_is_refusal(const GError *error)
{
    return error->code == EACCES || error->code == EPROTO;
}
