#include "src/catalog/version_names.h"

#include "src/iceberg/pathmap.h"

#define MAX_DIGITS 18

struct floe_candidates {
    GPtrArray *highest; /* struct floe_candidate, all of one number */
    GPtrArray *unnumbered;
    struct floe_candidate *restart; /* the latest of those numbered 0 */
    unsigned starts;                /* how many they are */
    bool has_hint;
};

/* The name without its ending; NULL if it has none of them. */
static char *stem_of(const char *name)
{
    static const char *const endings[] = {".gz.metadata.json", ".metadata.json",
                                          ".metadata.json.gz"};
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
        if (g_str_has_suffix(name, endings[i]))
            return g_strndup(name, strlen(name) - strlen(endings[i]));
    }
    return NULL;
}

bool floe_is_metadata_name(const char *name)
{
    g_autofree char *stem = stem_of(name);
    return stem;
}

/* "v7" and "00007-UUID". A bare UUID is a commit under way, even if it starts with digits. */
static int64_t number_of(const char *stem)
{
    const char *digits = stem + (stem[0] == 'v');
    size_t count = strspn(digits, G_CSET_DIGITS);
    if (count == 0 || count > MAX_DIGITS || (digits[count] != '\0' && digits[count] != '-') ||
        g_uuid_string_is_valid(stem))
        return -1;
    return g_ascii_strtoll(digits, NULL, 10);
}

int64_t floe_metadata_number(const char *name)
{
    g_autofree char *stem = stem_of(name);
    return stem ? number_of(stem) : -1;
}

static void candidate_free(void *data)
{
    struct floe_candidate *candidate = data;
    g_free(candidate->name);
    g_free(candidate->tag);
    g_free(candidate);
}

floe_candidates *floe_candidates_new(void)
{
    floe_candidates *candidates = g_new0(floe_candidates, 1);
    candidates->highest = g_ptr_array_new_with_free_func(candidate_free);
    candidates->unnumbered = g_ptr_array_new_with_free_func(candidate_free);
    return candidates;
}

void floe_candidates_free(floe_candidates *candidates)
{
    g_ptr_array_unref(candidates->highest);
    g_ptr_array_unref(candidates->unnumbered);
    g_clear_pointer(&candidates->restart, candidate_free);
    g_free(candidates);
}

static const struct floe_candidate *at(const GPtrArray *array, guint index)
{
    return array->pdata[index];
}

static struct floe_candidate *candidate_new(const char *name, const char *tag, int64_t number,
                                            int64_t modified_ms)
{
    struct floe_candidate candidate = {g_strdup(name), g_strdup(tag), number, modified_ms};
    return g_memdup2(&candidate, sizeof candidate);
}

void floe_candidates_add(floe_candidates *candidates, const char *name, const char *tag,
                         int64_t modified_ms)
{
    candidates->has_hint |= g_str_equal(name, FLOE_HINT_FILE);
    g_autofree char *stem = stem_of(name);
    if (!stem || name[0] == '.')
        return;
    int64_t number = number_of(stem);
    candidates->starts += number == 0;
    if (number == 0 && (!candidates->restart || modified_ms > candidates->restart->modified_ms)) {
        g_clear_pointer(&candidates->restart, candidate_free);
        candidates->restart = candidate_new(name, tag, number, modified_ms);
    }
    int64_t highest = candidates->highest->len > 0 ? at(candidates->highest, 0)->number : -1;
    if (number >= 0 && number < highest)
        return;
    if (number > highest)
        g_ptr_array_set_size(candidates->highest, 0);
    g_ptr_array_add(number >= 0 ? candidates->highest : candidates->unnumbered,
                    candidate_new(name, tag, number, modified_ms));
}

bool floe_candidates_exist(const floe_candidates *candidates)
{
    return candidates->highest->len + candidates->unnumbered->len > 0;
}

bool floe_candidates_need_hint(const floe_candidates *candidates)
{
    return candidates->has_hint &&
           (candidates->highest->len > 1 || candidates->unnumbered->len > 0);
}

/* The one candidate that the hint names by stem, name or path; or NULL. */
static const struct floe_candidate *hinted(const GPtrArray *array, struct floe_span hint)
{
    g_autofree char *text = floe_span_to_string(hint);
    if (!text)
        return NULL;
    const char *wanted = g_strstrip(text + (g_str_has_prefix(text, "\xef\xbb\xbf") ? 3 : 0));
    wanted = strrchr(wanted, '/') ? strrchr(wanted, '/') + 1 : wanted;

    const struct floe_candidate *match = NULL;
    for (guint i = 0; i < array->len; i++) {
        g_autofree char *stem = stem_of(at(array, i)->name);
        if (!g_str_equal(wanted, stem) && !g_str_equal(wanted, at(array, i)->name))
            continue;
        if (match)
            return NULL;
        match = at(array, i);
    }
    return match;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct floe_candidate *const *)a)->name,
                  (*(struct floe_candidate *const *)b)->name);
}

static const char cure[] = "give the metadata file, or the table's catalog, as the source";

/* A copy's times are in any order, so they count only beside a second series of names. */
static bool is_outlived(const floe_candidates *candidates, const struct floe_candidate *highest)
{
    const struct floe_candidate *restart = candidates->restart;
    return restart && highest->number > 0 && restart->modified_ms > highest->modified_ms &&
           (candidates->starts > 1 || (highest->name[0] == 'v') != (restart->name[0] == 'v'));
}

static void fail_to_choose(GPtrArray *array, GError **error)
{
    g_ptr_array_sort(array, compare_names);
    if (array->len == 1)
        floe_fail(error, ENOTUNIQ, "%s has no version number, so it may not be committed; %s",
                  at(array, 0)->name, cure);
    else
        floe_fail(error, ENOTUNIQ, "%s and %s%s could each be the current version; %s",
                  at(array, 0)->name, at(array, 1)->name, array->len > 2 ? " (and more)" : "",
                  cure);
}

const struct floe_candidate *floe_candidates_choose(floe_candidates *candidates,
                                                    struct floe_span hint, GError **error)
{
    GPtrArray *highest = candidates->highest;
    const struct floe_candidate *chosen = hinted(candidates->unnumbered, hint);
    if (!chosen)
        chosen = highest->len == 1 ? at(highest, 0) : hinted(highest, hint);
    if (!chosen)
        fail_to_choose(highest->len > 0 ? highest : candidates->unnumbered, error);
    if (!chosen || !is_outlived(candidates, chosen))
        return chosen;
    floe_fail(error, ENOTUNIQ,
              "%s has the highest number, but a new series began after it with %s; %s",
              chosen->name, candidates->restart->name, cure);
    return NULL;
}
