#include "src/catalog/source.h"

#include "src/base/uri.h"
#include "src/catalog/version_names.h"
#include "src/iceberg/pathmap.h"

enum floe_source_kind floe_source_kind(const char *source)
{
    static const struct {
        const char *start;
        enum floe_source_kind kind;
    } catalogs[] = {
        {"rest+http://", FLOE_SOURCE_REST},     {"rest+https://", FLOE_SOURCE_REST},
        {"nessie+http://", FLOE_SOURCE_NESSIE}, {"nessie+https://", FLOE_SOURCE_NESSIE},
        {"glue://", FLOE_SOURCE_GLUE},          {"sqlite://", FLOE_SOURCE_SQL},
        {"postgresql://", FLOE_SOURCE_SQL},     {"postgres://", FLOE_SOURCE_SQL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(catalogs); i++) {
        if (g_str_has_prefix(source, catalogs[i].start))
            return catalogs[i].kind;
    }
    return floe_is_metadata_name(source) ? FLOE_SOURCE_FILE : FLOE_SOURCE_FOLDER;
}

static bool is_catalog(const char *source)
{
    return floe_source_kind(source) > FLOE_SOURCE_FILE;
}

static char *remove_matches(const char *pattern, const char *text, const char *kept)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    return g_regex_replace(regex, text, -1, 0, kept, 0, NULL);
}

/* A password is typed with a bare '/' or '?' often enough; AWS's secret keys have the first. */
char *floe_source_without_password(const char *uri)
{
    g_autofree char *no_key = remove_matches("(?<=[?&])(ssl)?password=[^&]*&?", uri, "");
    const char *login = g_str_has_prefix(uri, "postgres")
                            ? "^([^/]*//[^:/?@]*):(?!\\d+/[^?@]*\\?)([^?]*@|.*?@)"
                            : "^([^/]*//[^:/?\\[]*):([^/]*@|(?!\\d+/).*?@)";
    g_autofree char *no_password = remove_matches(login, no_key, "\\1@");
    if (!g_regex_match_simple("^[\\w+]*https?://", uri, G_REGEX_RAW, 0))
        return g_steal_pointer(&no_password);
    /* Over HTTP, a user's name or a query may be a token. Both are refused, so a mark stays. */
    return remove_matches("(?<=://)[^/?@]+(?=@)|(?<=\\?).+", no_password, "*");
}

/* As in SQLAlchemy, the path follows the third slash: sqlite:////ABSOLUTE. People
 * also write sqlite:///ABSOLUTE, which is meant if it starts with a folder of / and
 * names no file here. The database may be gone, so it need not exist itself. */
static char *normalise_sqlite(const char *path)
{
    const char *rest = path + strspn(path, "/");
    g_autofree char *first = g_strdup_printf("/%.*s", (int)strcspn(rest, "/"), rest);
    bool is_absolute = rest - path > 1 || (rest > path && g_file_test(first, G_FILE_TEST_IS_DIR) &&
                                           !g_file_test(rest, G_FILE_TEST_EXISTS));
    g_autofree char *rooted = g_strconcat(is_absolute ? "/" : "", rest, NULL);
    g_autofree char *absolute = g_canonicalize_filename(rooted, NULL);
    return g_strconcat("sqlite://", absolute, NULL);
}

static char *normalise_catalog(const char *source)
{
    if (g_str_has_prefix(source, "sqlite://"))
        return normalise_sqlite(source + strlen("sqlite://"));
    g_autofree char *no_login = floe_source_without_password(source);
    return remove_matches("(?<![:/])[/?&]+$", no_login, "");
}

char *floe_source_normalise(const char *source)
{
    if (is_catalog(source))
        return normalise_catalog(source);
    g_autofree char *uri = floe_uri_canonical(source);
    if (floe_uri_scheme_length(uri) > 0 || g_str_has_prefix(uri, "jdbc:")) {
        g_autofree char *no_login = floe_source_without_password(uri);
        g_auto(GStrv) spellings = floe_uri_spellings(no_login);
        return floe_uri_folder(spellings[0]);
    }
    /* Not realpath: the primary may be gone. */
    return g_canonicalize_filename(uri, NULL);
}

char *floe_source_scope(const char *source)
{
    if (is_catalog(source))
        return NULL;
    return floe_source_kind(source) == FLOE_SOURCE_FOLDER ? floe_uri_folder(source)
                                                          : floe_metadata_scope(source);
}

char *floe_metadata_scope(const char *uri)
{
    g_autofree char *folder = floe_uri_parent(uri);
    return g_str_equal(floe_uri_name(folder), FLOE_METADATA_FOLDER) ? floe_uri_parent(folder)
                                                                    : g_steal_pointer(&folder);
}

char *floe_source_table_name(const char *source)
{
    g_autofree char *scope = floe_source_scope(source);
    return scope ? g_strdup(floe_uri_name(scope)) : g_strndup(source, strcspn(source, "+:"));
}

bool floe_source_has_ref_folders(char *const *refs)
{
    return refs[0] && (refs[1] || strpbrk(refs[0], "*?["));
}
