#include "src/auth/aws/sts.h"

#include "src/auth/aws/reply.h"

static GString *form_for(const char *action, const struct floe_aws_role *role)
{
    GString *form = g_string_new("Version=2011-06-15");
    floe_form_add(form, "Action", action);
    floe_form_add(form, "RoleArn", role->arn);
    floe_form_add(form, "RoleSessionName", role->session_name ? role->session_name : PACKAGE_NAME);
    floe_form_add(form, "DurationSeconds", role->duration_s);
    return form;
}

/* A bad value stays out of the message: it may hold a password. */
static char *endpoint_of(const struct floe_aws_search *search, GError **error)
{
    const char *given = floe_aws_endpoint(search->config, "sts");
    if (!floe_aws_is_name(search->region))
        floe_fail(error, EINVAL, "STS needs a region such as us-east-1; check AWS_REGION");
    else if (given && !floe_is_plain_url(given))
        floe_fail(error, EINVAL, "STS's endpoint must look like https://HOST[:PORT]");
    else
        return given ? g_strdup(given) : floe_aws_own_endpoint("sts", search->region);
    return NULL;
}

/* `token` is the secret that the request bears, if any. With no `caller` it is not signed. */
static floe_credentials *post(const struct floe_aws_search *search, const GString *form,
                              const floe_credentials *caller, const char *token, GError **error)
{
    g_autofree char *endpoint = endpoint_of(search, error);
    if (!endpoint)
        return NULL;
    g_autofree char *server = g_strconcat("STS at ", endpoint, NULL);
    g_autoptr(floe_buffered_request) request =
        floe_aws_request_new(search, server, "check the network and AWS_ENDPOINT_URL_STS");
    request->url = g_steal_pointer(&endpoint);
    request->body = form->str;
    g_ptr_array_add(request->headers, g_strdup("content-type: application/x-www-form-urlencoded"));
    if (caller)
        floe_buffered_request_sign(request, &caller->access_key, "sts", search->region);
    if (!floe_aws_ask(search, request, error))
        return NULL;

    struct floe_span answer = floe_span_of_bytes(request->answer);
    if (request->status == 200)
        return floe_aws_credentials_from_xml(answer, error);
    g_autofree char *code = floe_aws_error_code(answer, token);
    /* STS throttles, and reports a silent identity provider, with a 400. */
    if (floe_http_is_transient(request->status) || g_str_has_prefix(code, "Throttling") ||
        g_str_equal(code, "IDPCommunicationError"))
        floe_fail(error, EHOSTDOWN, "%s answers HTTP %ld%s%s for now", server, request->status,
                  *code ? " " : "", code);
    else
        floe_fail(error, EACCES, "%s answers HTTP %ld%s%s; check the role and whom it trusts",
                  server, request->status, *code ? " " : "", code);
    return NULL;
}

floe_credentials *floe_sts_assume_role(const struct floe_aws_search *search,
                                       const struct floe_aws_role *role,
                                       const floe_credentials *caller, GError **error)
{
    g_autoptr(GString) form = form_for("AssumeRole", role);
    floe_form_add(form, "ExternalId", role->external_id);
    return post(search, form, caller, caller->access_key.session_token, error);
}

floe_credentials *floe_sts_assume_web_identity(const struct floe_aws_search *search,
                                               const struct floe_aws_role *role,
                                               const char *token_file, GError **error)
{
    g_autofree char *token = floe_aws_read_token(search, token_file, error);
    if (!token)
        return NULL;
    g_autoptr(GString) form = form_for("AssumeRoleWithWebIdentity", role);
    floe_form_add(form, "WebIdentityToken", token);
    return post(search, form, NULL, token, error);
}
