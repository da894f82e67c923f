/* URIs, the path map and the locator, and the escaping of names for a terminal.
 * An input is a recorded path, a table's location and its write.metadata.path, parted by NULs. */
#include "src/base/log.h"
#include "src/base/uri.h"
#include "src/iceberg/locator.h"
#include "src/iceberg/pathmap.h"
#include "tests/fuzz/fuzz.h"

static void check_spelling(const char *recorded)
{
    g_autofree char *canonical = floe_uri_canonical(recorded);
    assert_new_string(floe_uri_canonical(canonical), canonical);

    g_autofree char *encoded = floe_uri_encode(recorded, "/");
    g_assert_null(strpbrk(encoded, " #?@\\\r\n"));
    assert_new_string(g_uri_unescape_string(encoded, NULL), recorded);

    g_autofree char *printable = floe_printable(recorded);
    g_assert_true(g_utf8_validate(printable, -1, NULL));
    for (const char *c = printable; *c; c = g_utf8_next_char(c))
        g_assert_false(g_unichar_iscntrl(g_utf8_get_char(c)));
}

static void check_segments(char *const *segments)
{
    for (char *const *segment = segments; *segment; segment++) {
        g_assert_false(g_strv_contains((const char *const[]){"", ".", "..", NULL}, *segment));
        g_assert_cmpuint(strlen(*segment), <=, 255);
        g_assert_null(strpbrk(*segment, "#?:\n"));
    }
    if (g_strcmp0(segments[0], FLOE_METADATA_FOLDER) != 0)
        return;
    g_assert(segments[1]);
    g_assert_cmpstr(segments[1], !=, FLOE_HINT_FILE);
    g_assert_null(strstr(segments[1], ".metadata.json"));
}

/* Undoes the escapes in place; false if a segment was too long to be kept whole. */
static bool unescape(char **segments)
{
    for (char **segment = segments; *segment; segment++) {
        char *original = floe_pathmap_unsegment(*segment);
        if (!original)
            return false;
        g_free(*segment);
        *segment = original;
    }
    return true;
}

/* From SCHEME/AUTHORITY/PATH or _/PATH, as segments. */
static char *external_uri(char **segments)
{
    g_autofree char *rest = g_strjoinv("/", segments + 1);
    if (g_str_equal(segments[0], "_"))
        return g_steal_pointer(&rest);
    g_autofree char *uri = g_strconcat(segments[0], "://", rest, NULL);
    return floe_uri_canonical(uri);
}

/* The map is one to one if the file can be told from its name. */
static void check_name(char *const *prefixes, const char *recorded)
{
    g_autofree char *name = floe_pathmap_name(prefixes, recorded);
    g_auto(GStrv) segments = g_strsplit(name, "/", -1);
    check_segments(segments);

    g_autofree char *uri = floe_uri_canonical(recorded);
    const char *inside = floe_pathmap_below(prefixes, uri);
    g_assert_cmpint(g_strcmp0(segments[0], "external") == 0, ==, !inside);
    if (unescape(segments))
        assert_new_string(inside ? g_strjoinv("/", segments) : external_uri(segments + 1),
                          inside ? inside : uri);
}

static bool has_dot_dot(const char *uri)
{
    g_auto(GStrv) segments = g_strsplit(uri, "/", -1);
    return g_strv_contains((const char *const *)segments, "..");
}

/* Whatever a table in `source` records, only what starts with `reach`, or is remapped, is read. */
static void check_table(const char *source, const char *reach, char *const *fields)
{
    static const struct floe_remap remap = {"hdfs://old/t", "/restored/t"};
    struct floe_locator locator = {.scope = source, .remaps = &remap, .remap_count = 1};
    g_autofree char *found = floe_uri_join(source, "t/metadata/v1.metadata.json");
    g_autofree char *home = floe_locator_find_home(found, fields[1], *fields[2] ? fields[2] : NULL);
    struct floe_placement placement = {0};
    floe_placement_learn(&placement, &locator, fields[1], home);
    check_name(placement.prefixes, fields[0]);

    GError *error = NULL;
    g_autofree char *uri = floe_locator_resolve(&locator, &placement, fields[0], &error);
    if (accepted(uri, &error)) {
        g_autofree char *as_folder = g_strconcat(uri, "/", NULL);
        g_assert_false(has_dot_dot(uri));
        g_assert_true(
            g_str_has_prefix(as_folder, reach) ||
            (g_str_has_prefix(as_folder, "/restored/t/") && strstr(fields[0], remap.from)));
    }
    floe_placement_clear(&placement);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_auto(GStrv) fields = g_new0(char *, 4);
    for (size_t i = 0, at = 0; i < 3; i++) {
        fields[i] = g_strndup((const char *)data + at, size - at);
        at = MIN(at + strlen(fields[i]) + 1, size);
    }
    check_spelling(fields[0]);
    check_table("s3://lake", "s3://", fields);
    check_table("/srv/lake", "/srv/lake/", fields);
    return 0;
}
