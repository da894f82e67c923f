#include "base/json.h"

json_t *floe_json_parse(struct floe_span text, GError **error)
{
    json_error_t cause;
    const char *start = text.size > 0 ? (const char *)text.data : "";
    json_t *json = json_loadb(start, text.size, JSON_ALLOW_NUL, &cause);
    if (!json)
        floe_fail(error, EBADMSG, "not valid JSON at byte %d: %s", cause.position, cause.text);
    return json;
}

static int append_text(const char *text, size_t size, void *data)
{
    g_string_append_len(data, text, (gssize)size);
    return 0;
}

char *floe_json_format(const json_t *json)
{
    GString *text = g_string_new(NULL);
    json_dump_callback(json, append_text, text, JSON_COMPACT | JSON_ENCODE_ANY);
    return g_string_free(text, FALSE);
}

const char *floe_json_string(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    const char *text = json_string_value(member);
    return text && strlen(text) == json_string_length(member) ? text : NULL;
}

int64_t floe_json_integer(const json_t *object, const char *key, int64_t fallback)
{
    const json_t *member = json_object_get(object, key);
    return json_is_integer(member) ? json_integer_value(member) : fallback;
}

json_t *floe_json_text(const char *text)
{
    if (!text)
        return json_null();
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}
