#include "src/push/steps/step.h"

#include <inttypes.h>

#define FORMAT 1
#define ID_DIGITS 24

static const char *const kind_names[] = {"copy", "publish"};

static const struct {
    const char *key;
    size_t offset;
} override_keys[] = {
    {"snapshot_id", offsetof(struct floe_overrides, snapshot_id)},
    {"schema_id", offsetof(struct floe_overrides, schema_id)},
    {"spec_id", offsetof(struct floe_overrides, spec_id)},
    {"sort_order_id", offsetof(struct floe_overrides, sort_order_id)},
};

static int64_t *override_at(struct floe_overrides *overrides, size_t index)
{
    return (int64_t *)(void *)((char *)overrides + override_keys[index].offset);
}

static bool refuse(const char *key, const char *wanted, GError **error)
{
    return floe_fail(error, EINVAL, "its \"%s\" is not %s", key, wanted);
}

static bool take_text(const json_t *json, const char *key, const char **text, GError **error)
{
    *text = floe_json_string(json, key);
    return *text || refuse(key, "a string", error);
}

/* Ids are strings, since many JSON tools round numbers of this size. */
static bool take_id(const json_t *json, const char *key, int64_t *id, GError **error)
{
    const char *digits = floe_json_string(json, key);
    return (digits && g_ascii_string_to_signed(digits, 10, INT64_MIN, INT64_MAX, id, NULL)) ||
           refuse(key, "a number in quotes", error);
}

static bool take_integer(const json_t *json, const char *key, int64_t *number, GError **error)
{
    *number = floe_json_integer(json, key, 0);
    return json_is_integer(json_object_get(json, key)) || refuse(key, "a whole number", error);
}

static bool take_overrides(floe_push_step *step, GError **error)
{
    const json_t *json = json_object_get(step->json, "overrides");
    step->overrides = FLOE_NO_OVERRIDES;
    for (size_t i = 0; i < G_N_ELEMENTS(override_keys); i++) {
        const char *key = override_keys[i].key;
        if (json_object_get(json, key) &&
            !take_id(json, key, override_at(&step->overrides, i), error))
            return false;
    }
    return !json || json_is_object(json) || refuse("overrides", "an object", error);
}

static bool take_array(const json_t *json, const char *key, json_type type, const json_t **array,
                       GError **error)
{
    *array = json_object_get(json, key);
    bool fits = json_is_array(*array);
    for (size_t i = 0; i < json_array_size(*array); i++)
        fits &= json_typeof(json_array_get(*array, i)) == type;
    return fits ||
           refuse(key, type == JSON_STRING ? "an array of strings" : "an array of objects", error);
}

static bool take_range(floe_push_step *step, GError **error)
{
    const json_t *json = step->json;
    return take_text(json, "first", &step->first, error) &&
           take_text(json, "last", &step->last, error) &&
           (!json_object_get(json, "only") ||
            take_array(json, "only", JSON_STRING, &step->only, error));
}

static bool take_subject(floe_push_step *step, GError **error)
{
    const json_t *json = step->json;
    if (step->kind == FLOE_STEP_PUBLISH && json_object_get(json, "heads"))
        return take_array(json, "heads", JSON_OBJECT, &step->heads, error);
    if (step->kind == FLOE_STEP_COPY && json_object_get(json, "commit"))
        return take_text(json, "table", &step->table, error) &&
               take_text(json, "commit", &step->commit, error) &&
               take_array(json, "key", JSON_STRING, &step->key, error);
    step->stamp = floe_json_string(json, "stamp");
    return take_text(json, "table", &step->table, error) &&
           take_text(json, "metadata", &step->metadata_uri, error) &&
           take_id(json, "snapshot_id", &step->snapshot_id, error) &&
           take_integer(json, "updated_ms", &step->updated_ms, error) &&
           take_integer(json, "target_version", (int64_t *)&step->target_version, error) &&
           take_overrides(step, error);
}

static bool take_kind(floe_push_step *step, GError **error)
{
    for (size_t kind = 0; kind < G_N_ELEMENTS(kind_names); kind++) {
        step->kind = (enum floe_push_step_kind)kind;
        if (g_strcmp0(floe_json_string(step->json, "step"), kind_names[kind]) == 0)
            return true;
    }
    return refuse("step", "\"copy\" or \"publish\"", error);
}

static bool take_members(floe_push_step *step, GError **error)
{
    const json_t *json = step->json;
    step->target_name = floe_json_string(json, "target_name");
    return (json_is_object(json) || floe_fail(error, EINVAL, "it is not a JSON object")) &&
           take_kind(step, error) && take_text(json, "id", &step->id, error) &&
           take_text(json, "target", &step->target, error) && take_subject(step, error) &&
           (step->kind != FLOE_STEP_COPY || take_range(step, error));
}

floe_push_step *floe_push_step_parse(struct floe_span line, GError **error)
{
    g_autoptr(floe_push_step) step = g_new0(floe_push_step, 1);
    step->json = floe_json_parse(line, NULL);
    if (floe_json_integer(step->json, "format", FORMAT) > FORMAT) {
        floe_fail(error, ENOTSUP, "a later floefs planned it; upgrade this one");
        return NULL;
    }
    if (take_members(step, error))
        return g_steal_pointer(&step);
    g_prefix_error(error, "not a step of floefs plan: ");
    return NULL;
}

void floe_push_step_free(floe_push_step *step)
{
    json_decref(step->json);
    g_free(step);
}

static json_t *format_overrides(struct floe_overrides overrides)
{
    g_autoptr(json_t) json = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(override_keys); i++) {
        int64_t id = *override_at(&overrides, i);
        if (id != FLOE_AS_RECORDED)
            json_object_set_new(json, override_keys[i].key, json_sprintf("%" PRId64, id));
    }
    return json_object_size(json) > 0 ? g_steal_pointer(&json) : NULL;
}

json_t *floe_push_step_describe(const floe_source_version *version, uint64_t target_version)
{
    const struct floe_catalog_entry *entry = version->entry;
    json_t *stamp = version->source->config ? NULL : floe_json_text(entry->stamp);
    return json_pack("{so so so* so* so sI sI}", "table", floe_json_text(entry->path), "metadata",
                     floe_json_text(entry->metadata_uri), "stamp", stamp, "overrides",
                     format_overrides(entry->overrides), "snapshot_id",
                     json_sprintf("%" PRId64, version->metadata->snapshot_id), "updated_ms",
                     (json_int_t)version->metadata->updated_ms, "target_version",
                     (json_int_t)target_version);
}

json_t *floe_push_step_format(enum floe_push_step_kind kind,
                              const struct floe_destination *destination, json_t *subject,
                              json_t *details)
{
    json_t *step = json_pack("{ss sn si so so*}", "step", kind_names[kind], "id", "format", FORMAT,
                             "target", floe_json_text(destination->uri), "target_name",
                             destination->name ? floe_json_text(destination->name) : NULL);
    json_object_update(step, subject);
    json_object_update_new(step, details);
    g_autofree char *text = floe_json_format(step);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    json_object_set_new(step, "id", json_stringn(digest, ID_DIGITS));
    return step;
}
