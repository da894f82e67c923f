#include "src/push/target/claim.h"

#include "src/base/uri.h"
#include "src/catalog/version_names.h"
#include "src/iceberg/pathmap.h"

#define FORMAT 2

void floe_folder_claim_clear(floe_folder_claim *claim)
{
    g_clear_pointer(&claim->uuid, g_free);
    g_clear_pointer(&claim->location, g_free);
    g_clear_pointer(&claim->prefixes, g_strfreev);
}

static bool parse(floe_folder_claim *claim, struct floe_span bytes, GError **error)
{
    g_autoptr(json_t) json = floe_json_parse(bytes, NULL);
    claim->format = floe_json_integer(json, "format", 0);
    if (claim->format > FORMAT)
        return floe_fail(error, ENOTSUP, "a later floefs wrote it; upgrade this one");
    const json_t *prefixes = json_object_get(json, "prefixes");
    size_t count = json_array_size(prefixes);
    claim->uuid = g_strdup(floe_json_string(json, "table-uuid"));
    claim->location = g_strdup(floe_json_string(json, "location"));
    claim->prefixes = g_new0(char *, count + 1);
    for (size_t i = 0; i < count && json_is_string(json_array_get(prefixes, i)); i++)
        claim->prefixes[i] = g_strdup(json_string_value(json_array_get(prefixes, i)));
    return (claim->uuid && claim->location && count > 0 && claim->prefixes[count - 1]) ||
           floe_fail(error, EBADMSG, "damaged: it does not say whose the folder is");
}

static bool read_claim(floe_folder_claim *claim, floe_target *target, const char *uri,
                       GError **error)
{
    g_autoptr(GBytes) bytes = floe_target_get(target, uri, error);
    if (!bytes)
        return false;
    if (parse(claim, floe_span_of_bytes(bytes), error))
        return true;
    g_prefix_error(error, "%s: ", uri);
    return false;
}

static char *format_claim(const floe_folder_claim *claim)
{
    json_t *prefixes = json_array();
    for (char *const *prefix = claim->prefixes; *prefix; prefix++)
        json_array_append_new(prefixes, floe_json_text(*prefix));
    g_autoptr(json_t) json =
        json_pack("{sisososo}", "format", FORMAT, "table-uuid", floe_json_text(claim->uuid),
                  "location", floe_json_text(claim->location), "prefixes", prefixes);
    return floe_json_format(json);
}

bool floe_folder_claim_upgrade(floe_folder_claim *claim, floe_target *target, const char *folder,
                               GError **error)
{
    if (claim->format == FORMAT)
        return true;
    g_autofree char *uri = floe_uri_join(folder, FLOE_CLAIM_FILE), *text = format_claim(claim);
    if (!floe_target_put(target, uri, floe_span_of_string(text), FLOE_PUT_REPLACE, error))
        return false;
    claim->format = FORMAT;
    return true;
}

/* Whoever wins the write, the claim is what the store then holds. */
static bool write_claim(floe_folder_claim *claim, floe_target *target, const char *uri,
                        const floe_folder_claim *wanted, GError **error)
{
    g_autofree char *text = format_claim(wanted);
    g_autoptr(GError) refusal = NULL;
    if (target->config->is_dry_run ||
        floe_target_put(target, uri, floe_span_of_string(text), FLOE_PUT_CREATE, &refusal))
        return parse(claim, floe_span_of_string(text), error);
    return refusal->code == EEXIST ? read_claim(claim, target, uri, error)
                                   : floe_fail_with(error, refusal);
}

static void find_version(void *is_table, const struct floe_listed_file *file)
{
    *(bool *)is_table |= !strchr(file->name, '/') && floe_is_metadata_name(file->name);
}

static bool check_vacant(floe_target *target, const char *path, const char *stranger,
                         GError **error)
{
    const char *top = target->destination->uri;
    g_autofree char *folder = floe_uri_join(top, path);
    if (stranger)
        return floe_fail(
            error, EEXIST,
            "%s holds another table, which floefs did not push (%s); choose another target", folder,
            stranger);
    g_autofree char *metadata = floe_uri_join(top, FLOE_METADATA_FOLDER);
    bool is_table = false;
    return (!*path || floe_target_walk(target, metadata, find_version, &is_table, error)) &&
           (!is_table ||
            floe_fail(error, EEXIST,
                      "%s holds another table, and so cannot be a warehouse; choose another target",
                      top));
}

bool floe_folder_claim_check(const floe_folder_claim *claim, const char *folder,
                             const floe_source_version *version, GError **error)
{
    const char *uuid = version->metadata->uuid;
    /* In format 1 a table may have no UUID, and gain one later. */
    bool is_same = *claim->uuid ? g_str_equal(claim->uuid, uuid)
                                : g_strv_contains((const char *const *)claim->prefixes,
                                                  version->placement.prefixes[0]);
    return is_same ||
           floe_fail(
               error, EEXIST,
               "%s holds another table (%s, not %s); remove that folder, or choose another target",
               folder, *claim->uuid ? claim->uuid : claim->prefixes[0],
               *uuid ? uuid : version->placement.prefixes[0]);
}

static bool check_location(const floe_folder_claim *claim, const char *folder, const char *location,
                           GError **error)
{
    g_autofree char *held = floe_uri_folder(claim->location), *wanted = floe_uri_folder(location);
    return g_str_equal(held, wanted) || floe_fail(error, EEXIST,
                                                  "the files in %s were written for %s, not %s; "
                                                  "give that --root, or choose another target",
                                                  folder, claim->location, location);
}

bool floe_folder_claim_take(floe_folder_claim *claim, floe_target *target, const char *path,
                            const floe_source_version *version, bool is_empty, const char *stranger,
                            GError **error)
{
    g_autofree char *folder = floe_uri_join(target->destination->uri, path);
    g_autofree char *location = floe_uri_join(target->destination->root, path);
    g_autofree char *uri = floe_uri_join(folder, FLOE_CLAIM_FILE);
    floe_folder_claim wanted = {(char *)version->metadata->uuid, location,
                                version->placement.prefixes, FORMAT};
    if (!g_utf8_validate(location, -1, NULL))
        return floe_fail(error, EILSEQ, "%s is not UTF-8, which JSON needs", location);
    g_autoptr(GError) cause = NULL;
    if (is_empty || !read_claim(claim, target, uri, &cause)) {
        if (cause && cause->code != ENOENT)
            return floe_fail_with(error, cause);
        if (!check_vacant(target, path, stranger, error) ||
            !write_claim(claim, target, uri, &wanted, error))
            return false;
    }
    return floe_folder_claim_check(claim, folder, version, error) &&
           check_location(claim, folder, location, error);
}
