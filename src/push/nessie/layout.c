#include "src/push/nessie/layout.h"

#include "src/base/uri.h"
#include "src/iceberg/pathmap.h"
#include "src/iceberg/properties.h"

#define DIGEST_DIGITS 16
#define MAX_LABEL_BYTES 100

/* A label is for people, and is safe in any store. */
static char *label_of(const char *text, size_t bytes)
{
    char *label = g_strndup(text, MIN(bytes, MAX_LABEL_BYTES));
    return g_strcanon(label, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-", '_');
}

/* LABEL-DIGEST. */
static char *labelled_digest(const char *label, size_t label_bytes, const json_t *identity)
{
    g_autofree char *text = floe_json_format(identity);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    g_autofree char *safe = label_of(label, label_bytes);
    return g_strdup_printf("%s-%.*s", safe, DIGEST_DIGITS, digest);
}

char *floe_mirror_folder(const char *location, const char *uuid)
{
    g_autofree char *folder = floe_uri_folder(location);
    g_autoptr(json_t) identity = json_pack("[oo]", floe_json_text(folder), floe_json_text(uuid));
    return labelled_digest(floe_uri_name(folder), SIZE_MAX, identity);
}

/* One file gives several where commits choose other ids in it, or leave out its history. */
char *floe_mirror_metadata_name(const char *uri, json_t *json)
{
    g_autoptr(json_t) identity = json_pack("[oO]", floe_json_text(uri), json);
    const char *original = floe_uri_name(uri);
    g_autofree char *stem = labelled_digest(original, strcspn(original, "."), identity);
    return g_strconcat(FLOE_METADATA_FOLDER "/", stem, ".metadata.json", NULL);
}

bool floe_mirror_is_named_for(const char *location, const char *uri)
{
    const char *original = floe_uri_name(uri);
    g_autofree char *label = label_of(original, strcspn(original, "."));
    g_autofree char *start = g_strconcat(label, "-", NULL);
    return g_str_has_prefix(floe_uri_name(location), start);
}

bool floe_mirror_find_file(floe_target *target, const char *uri, struct floe_span bytes,
                           bool is_committed, enum floe_mirror_file *state, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GBytes) held = floe_target_get(target, uri, &cause);
    *state = FLOE_MIRROR_FILE_ABSENT;
    if (!held)
        return cause->code == ENOENT || floe_fail_with(error, cause);
    bool is_sound = floe_span_equal(floe_span_of_bytes(held), bytes);
    *state = is_sound ? FLOE_MIRROR_FILE_SOUND : FLOE_MIRROR_FILE_DAMAGED;
    return is_sound || is_committed ||
           floe_fail(error, EEXIST, "%s is another file; remove it, or choose another target", uri);
}

void floe_mirror_drop_private(json_t *properties)
{
    floe_properties_drop_private(properties);
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe (properties, next, name, value) {
        if (g_regex_match_simple("^location(_?uri)?$", name, G_REGEX_CASELESS, 0))
            json_object_del(properties, name);
    }
}
