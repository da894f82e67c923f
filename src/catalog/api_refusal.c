#include "src/catalog/api_refusal.h"

#include "src/base/json.h"

#define MAX_QUOTED_BYTES 300

static const char *either(const json_t *json, const char *key, const char *other_key)
{
    const char *text = floe_json_string(json, key);
    return text ? text : floe_json_string(json, other_key);
}

static const char *type_of(const json_t *json)
{
    const char *type = floe_json_string(json_object_get(json, "error"), "type");
    if (!type)
        type = either(json, "errorCode", "__type");
    /* AWS may lead with a namespace. */
    const char *hash = type ? strrchr(type, '#') : NULL;
    return hash ? hash + 1 : type;
}

static const char *message_of(const json_t *json)
{
    const char *message = floe_json_string(json_object_get(json, "error"), "message");
    return message ? message : either(json, "message", "Message");
}

/* AWS answers 400 to nearly everything, and tells the rest by type. */
static int code_of_type(const char *type)
{
    static const struct {
        const char *type;
        int code;
    } types[] = {
        {"ThrottlingException", EAGAIN},       {"OperationTimeoutException", EAGAIN},
        {"InternalServiceException", EAGAIN},  {"FederationSourceRetryableException", EAGAIN},
        {"EntityNotFoundException", ENOENT},   {"AccessDeniedException", EACCES},
        {"ExpiredTokenException", EACCES},     {"UnrecognizedClientException", EACCES},
        {"InvalidSignatureException", EACCES}, {"IncompleteSignatureException", EACCES},
    };
    for (size_t i = 0; type && i < G_N_ELEMENTS(types); i++) {
        if (g_str_equal(type, types[i].type))
            return types[i].code;
    }
    return EPROTO;
}

static int code_of(long status, const char *type)
{
    if (status == 401 || status == 403 || status == 419)
        return EACCES;
    if (status == 404)
        return ENOENT;
    if (floe_http_is_transient(status))
        return EAGAIN;
    return code_of_type(type);
}

/* A proxy that has lost its route answers 404 with a page of its own. Some catalogs send no
 * words at all. */
static bool is_from_stranger(const floe_buffered_request *request, const json_t *json)
{
    if (!json_is_object(json))
        return floe_span_of_bytes(request->answer).size > 0;
    if (type_of(json) || json_is_object(json_object_get(json, "error")))
        return false;
    return json_object_size(json) > 0 && !json_object_get(json, "error_code");
}

/* " (TYPE: MESSAGE)", or as much of it as there is. */
static char *quote(const floe_auth *auth, const char *type, const char *message)
{
    if (!type && !message)
        return g_strdup("");
    g_autofree char *words =
        g_strconcat(type ? type : "", type && message ? ": " : "", message, NULL);
    g_autofree char *redacted = floe_auth_redact(auth, words);
    size_t size = MIN(strcspn(redacted, "\r\n"), MAX_QUOTED_BYTES);
    g_autofree char *line = g_utf8_make_valid(redacted, (gssize)size);
    return g_strdup_printf(" (%s)", line);
}

bool floe_api_explain(const floe_buffered_request *request, const floe_auth *auth, GError **error)
{
    const char *server = request->server;
    long status = request->status;
    g_autoptr(json_t) json = floe_json_parse(floe_span_of_bytes(request->answer), NULL);
    const char *type = type_of(json);
    int code = code_of(status, type);
    if (code == ENOENT && is_from_stranger(request, json))
        code = EPROTO;
    /* A complaint about a login may quote it in any spelling. */
    g_autofree char *words = quote(auth, type, code == EACCES ? NULL : message_of(json));
    if (code == EACCES)
        return floe_fail(error, code, "%s denies access with HTTP %ld%s; %s", server, status, words,
                         floe_auth_cure(auth));
    if (code == EAGAIN)
        return floe_fail(error, code, "%s keeps answering HTTP %ld%s", server, status, words);
    if (status / 100 == 3)
        return floe_fail(error, code,
                         "%s redirects with HTTP %ld, which floefs does not follow; give the "
                         "address that it leads to",
                         server, status);
    if (*words)
        return floe_fail(error, code, "%s answers HTTP %ld%s", server, status, words);
    return floe_fail(error, code, "%s answers HTTP %ld; %s", server, status, request->cure);
}

bool floe_api_blames_login(const floe_buffered_request *request)
{
    if (request->status == 401 || request->status == 419)
        return true;
    if (request->status / 100 != 4)
        return false;
    g_autoptr(json_t) json = floe_json_parse(floe_span_of_bytes(request->answer), NULL);
    const char *type = type_of(json);
    return code_of(request->status, type) == EACCES &&
           g_strcmp0(type, "AccessDeniedException") != 0 &&
           g_strcmp0(type, "ForbiddenException") != 0;
}
