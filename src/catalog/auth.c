#include "src/catalog/auth.h"

#include "src/base/setting.h"
#include "src/base/uri.h"
#include "src/catalog/auth_aws.h"
#include "src/catalog/auth_oauth.h"
#include "src/http/proxy.h"

#define HEADER_SETTING "header."
#define AUTHORIZATION "authorization: "
#define TOKENS_REMEMBERED 8

struct floe_auth {
    char *ca_file;
    GPtrArray *headers;  /* from header.NAME */
    const char *token;   /* the user's own, until `oauth` takes over */
    floe_oauth *oauth;   /* or NULL */
    floe_signer *signer; /* or NULL */
    GPtrArray *secrets;  /* from the settings */
    GQueue tokens;       /* the latest secrets of `oauth` and `signer` */
};

static void add_secret(floe_auth *auth, const char *secret)
{
    if (secret && *secret)
        g_ptr_array_add(auth->secrets, g_strdup(secret));
}

static void remember_token(floe_auth *auth, const char *token)
{
    if (token && !g_queue_find_custom(&auth->tokens, token, (GCompareFunc)strcmp))
        g_queue_push_head(&auth->tokens, g_strdup(token));
    if (auth->tokens.length > TOKENS_REMEMBERED)
        g_free(g_queue_pop_tail(&auth->tokens));
}

static bool add_header(floe_auth *auth, const char *name, const char *value, GError **error)
{
    if (!*name || name[strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.")] != '\0' ||
        !floe_is_header_value(value))
        return floe_fail(error, EINVAL, "a header.NAME setting holds a stray character");
    g_autofree char *lower = g_ascii_strdown(name, -1);
    g_autofree char *trimmed = g_strstrip(g_strdup(value));
    g_ptr_array_add(auth->headers, g_strconcat(lower, ": ", trimmed, NULL));
    /* In "Basic KEY", the key may be echoed alone. */
    const char *space = strrchr(trimmed, ' ');
    add_secret(auth, space ? space + 1 : trimmed);
    return true;
}

static bool load_headers(floe_auth *auth, GHashTable *settings, GError **error)
{
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, settings);
    for (void *key, *value; g_hash_table_iter_next(&iter, &key, &value);) {
        if (g_str_has_prefix(key, HEADER_SETTING) &&
            !add_header(auth, (char *)key + strlen(HEADER_SETTING), value, error))
            return false;
    }
    return true;
}

static bool load_token(floe_auth *auth, GHashTable *settings, GError **error)
{
    auth->token = floe_setting(settings, "token", NULL);
    add_secret(auth, auth->token);
    return !auth->token || floe_is_header_value(auth->token) ||
           floe_fail(error, EINVAL, "FLOEFS_CATALOG_TOKEN (or token) holds a control character");
}

/* `iceberg_url` is the catalog's, if Iceberg's defaults apply. */
static bool load_oauth(floe_auth *auth, const char *iceberg_url, GHashTable *settings,
                       floe_http *http, GError **error)
{
    struct floe_oauth_config config = {
        .url = floe_setting(settings, "oauth2-server-uri", NULL),
        .credential = floe_setting(settings, "credential", NULL),
        .scope = floe_setting(settings, "scope", NULL),
        .audience = floe_setting(settings, "audience", NULL),
        .resource = floe_setting(settings, "resource", NULL),
        .ca_file = auth->ca_file,
    };
    if (!config.credential)
        return true;
    g_autofree char *own = iceberg_url ? g_strconcat(iceberg_url, "/v1/oauth/tokens", NULL) : NULL;
    config.url = config.url ? config.url : own;
    config.scope = config.scope || !iceberg_url ? config.scope : "catalog";
    if (!config.url || !floe_is_plain_url(config.url))
        return floe_fail(error, EINVAL,
                         "a credential needs --set oauth2-server-uri=https://HOST/PATH");
    const char *colon = strchr(config.credential, ':');
    add_secret(auth, colon ? colon + 1 : config.credential);
    auth->oauth = floe_oauth_new(&config, http);
    return true;
}

static bool load_signer(floe_auth *auth, GHashTable *settings, floe_stores *stores, GError **error)
{
    const char *enabled = floe_setting(settings, "rest.sigv4-enabled", NULL);
    if (!enabled || g_ascii_strcasecmp(enabled, "false") == 0)
        return true;
    if (g_ascii_strcasecmp(enabled, "true") != 0)
        return floe_fail(error, EINVAL, "rest.sigv4-enabled must be true or false");
    auth->signer = floe_signer_for_rest(settings, stores, error);
    return auth->signer;
}

/* Absolute, since a daemon leaves its working folder. */
static char *ca_file_of(enum floe_dialect dialect, GHashTable *settings)
{
    const char *given = floe_setting(settings, "ssl.cabundle", NULL);
    if (given)
        return g_canonicalize_filename(given, NULL);
    g_autoptr(floe_aws_config) aws =
        dialect == FLOE_DIALECT_GLUE ? floe_aws_config_load(NULL) : NULL;
    return aws ? g_strdup(aws->ca_file) : NULL;
}

static bool load(floe_auth *auth, enum floe_dialect dialect, const char *url, GHashTable *settings,
                 floe_stores *stores, GError **error)
{
    if (dialect == FLOE_DIALECT_GLUE) {
        auth->signer = floe_signer_for_glue(settings, stores, error);
        return auth->signer;
    }
    const char *iceberg_url = dialect == FLOE_DIALECT_ICEBERG ? url : NULL;
    return load_headers(auth, settings, error) && load_token(auth, settings, error) &&
           load_oauth(auth, iceberg_url, settings, floe_stores_http(stores), error) &&
           load_signer(auth, settings, stores, error);
}

floe_auth *floe_auth_new(enum floe_dialect dialect, const char *url, GHashTable *settings,
                         floe_stores *stores, GError **error)
{
    floe_auth *auth = g_new0(floe_auth, 1);
    auth->ca_file = ca_file_of(dialect, settings);
    auth->headers = g_ptr_array_new_with_free_func(g_free);
    auth->secrets = g_ptr_array_new_with_free_func(g_free);
    g_auto(GStrv) proxy_secrets = floe_proxy_secrets(url);
    for (char **secret = proxy_secrets; *secret; secret++)
        add_secret(auth, *secret);
    if (!load(auth, dialect, url, settings, stores, error))
        g_clear_pointer(&auth, floe_auth_free);
    return auth;
}

void floe_auth_free(floe_auth *auth)
{
    g_free(auth->ca_file);
    g_ptr_array_unref(auth->headers);
    g_clear_pointer(&auth->oauth, floe_oauth_free);
    g_clear_pointer(&auth->signer, floe_signer_free);
    g_ptr_array_unref(auth->secrets);
    g_queue_clear_full(&auth->tokens, g_free);
    g_free(auth);
}

/* Replaces any header of that name; an empty value only removes. Beside a signature,
 * which needs the name for itself, Iceberg sends other authorization as Original-Authorization. */
static void put_header(const floe_auth *auth, GPtrArray *headers, const char *header)
{
    bool is_displaced = auth->signer && g_str_has_prefix(header, AUTHORIZATION);
    g_autofree char *line = g_strconcat(is_displaced ? "original-" : "", header, NULL);
    for (guint i = headers->len; i-- > 0;) {
        if (strncmp(headers->pdata[i], line, strcspn(line, ":") + 1) == 0)
            g_ptr_array_remove_index(headers, i);
    }
    if (!g_str_has_suffix(line, ": "))
        g_ptr_array_add(headers, g_steal_pointer(&line));
}

static bool sign(floe_auth *auth, floe_buffered_request *request, GError **error)
{
    const struct floe_access_key *credentials = floe_signer_sign(auth->signer, request, error);
    if (!credentials)
        return false;
    remember_token(auth, credentials->secret);
    remember_token(auth, credentials->session_token);
    return true;
}

bool floe_auth_apply(floe_auth *auth, floe_buffered_request *request, GError **error)
{
    const char *token = auth->token;
    if (!token && auth->oauth) {
        token = floe_oauth_token(auth->oauth, error);
        if (!token)
            return false;
        remember_token(auth, token);
    }
    for (guint i = 0; i < auth->headers->len; i++)
        put_header(auth, request->headers, auth->headers->pdata[i]);
    if (token) {
        g_autofree char *header = g_strconcat(AUTHORIZATION "Bearer ", token, NULL);
        put_header(auth, request->headers, header);
    }
    return !auth->signer || sign(auth, request, error);
}

static bool bears(const floe_buffered_request *request, const char *token)
{
    g_autofree char *ending = g_strconcat(AUTHORIZATION "Bearer ", token, NULL);
    for (guint i = 0; token && i < request->headers->len; i++) {
        if (g_str_has_suffix(request->headers->pdata[i], ending))
            return true;
    }
    return false;
}

bool floe_auth_rejected(floe_auth *auth, const floe_buffered_request *request)
{
    if (!auth->oauth || (request->status != 401 && request->status != 419))
        return auth->signer && floe_signer_rejected(auth->signer, request);
    auth->token = NULL;
    /* Calls that were under way with an older token say nothing of this one. */
    if (bears(request, floe_oauth_current(auth->oauth)))
        floe_oauth_forget(auth->oauth);
    return true;
}

const char *floe_auth_cure(const floe_auth *auth)
{
    if (auth->oauth)
        return "check FLOEFS_CATALOG_CREDENTIAL (or credential), scope and the client's rights";
    if (auth->token)
        return "check FLOEFS_CATALOG_TOKEN (or token) and its rights";
    if (auth->signer)
        return "check the AWS keys, their rights and the region";
    return "set FLOEFS_CATALOG_TOKEN, or FLOEFS_CATALOG_CREDENTIAL to ID:SECRET";
}

static void blot_out(void *secret, void *text)
{
    g_autofree char *encoded = floe_uri_encode(secret, NULL);
    g_string_replace(text, secret, "***", 0);
    g_string_replace(text, encoded, "***", 0);
}

char *floe_auth_redact(const floe_auth *auth, const char *text)
{
    GString *redacted = g_string_new(text);
    g_list_foreach(auth->tokens.head, blot_out, redacted);
    g_ptr_array_foreach(auth->secrets, blot_out, redacted);
    return g_string_free(redacted, FALSE);
}

const char *floe_auth_ca_file(const floe_auth *auth)
{
    return auth->ca_file;
}

const char *const floe_auth_settings[] = {"token",
                                          "credential",
                                          "oauth2-server-uri",
                                          "scope",
                                          "audience",
                                          "resource",
                                          "ssl.cabundle",
                                          "rest.sigv4-enabled",
                                          "rest.signing-name",
                                          "rest.signing-region",
                                          "rest.access-key-id",
                                          "rest.secret-access-key",
                                          "rest.session-token",
                                          HEADER_SETTING,
                                          NULL};
