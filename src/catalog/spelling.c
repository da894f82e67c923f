#include "src/catalog/spelling.h"

#include <string.h>

#define MAX_LENGTH 64
#define MIN_PART_LENGTH 4
#define FAR ((size_t)4 * MAX_LENGTH)

/* How many insertions, deletions, replacements and swaps lead from one to the other. */
static size_t count_edits(const char *from, const char *to)
{
    size_t edits[MAX_LENGTH + 1][MAX_LENGTH + 1];
    size_t rows = strnlen(from, MAX_LENGTH), columns = strnlen(to, MAX_LENGTH);
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t least = i + j;
            if (i > 0 && j > 0)
                least = MIN(MIN(edits[i - 1][j], edits[i][j - 1]) + 1,
                            edits[i - 1][j - 1] + (from[i - 1] != to[j - 1]));
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
                least = MIN(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    }
    return edits[rows][columns];
}

static char *plain_spelling(const char *name)
{
    return g_strdelimit(g_ascii_strdown(name + strspn(name, "-"), -1), "_ ", '-');
}

/* Lower is nearer; FAR and above is not near. A slip comes before a part of a name, such as
 * "endpoint" for "s3.endpoint", and that before a loose likeness. */
static size_t distance(const char *typed, const char *name)
{
    size_t edits = count_edits(typed, name);
    size_t shorter = MIN(strlen(typed), strlen(name)), longer = MAX(strlen(typed), strlen(name));
    if (edits <= MIN(2, longer / 3))
        return edits;
    if (shorter >= MIN_PART_LENGTH && (strstr(name, typed) || g_str_has_prefix(typed, name)))
        return MAX_LENGTH + edits;
    return edits * 5 <= longer * 2 ? (size_t)2 * MAX_LENGTH + edits : FAR + edits;
}

const char *floe_nearest_name(const char *typed, const GPtrArray *names, bool *is_near)
{
    g_autofree char *plain = plain_spelling(typed);
    const char *nearest = NULL;
    size_t least = G_MAXSIZE;
    for (guint i = 0; i < names->len; i++) {
        g_autofree char *name = plain_spelling(names->pdata[i]);
        size_t found = distance(plain, name);
        /* Of two as near, the one that starts alike: "umount" is not for "mount". */
        if (found < least || (found == least && *name == *plain)) {
            least = found;
            nearest = names->pdata[i];
        }
    }
    if (is_near)
        *is_near = least < FAR;
    return nearest;
}
