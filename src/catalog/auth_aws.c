#include "src/catalog/auth_aws.h"

#include "src/store/uri.h"

const char *floe_setting(GHashTable *settings, const char *key, const char *variable)
{
    const char *value = key ? g_hash_table_lookup(settings, key) : NULL;
    if ((!value || !*value) && variable)
        value = g_getenv(variable);
    return value && *value ? value : NULL;
}

static const char *family_setting(GHashTable *settings, const char *family, const char *name)
{
    g_autofree char *key = g_strjoin(".", family, name, NULL);
    return floe_setting(settings, key, NULL);
}

/* The three come from one place, since a token belongs to its key. */
static struct floe_credentials find_credentials(GHashTable *settings, const char *family)
{
    const char *families[] = {family, "client"};
    for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
        struct floe_credentials found = {family_setting(settings, families[i], "access-key-id"),
                                         family_setting(settings, families[i], "secret-access-key"),
                                         family_setting(settings, families[i], "session-token")};
        if (found.key_id || found.secret)
            return found;
    }
    return (struct floe_credentials){floe_setting(settings, NULL, "AWS_ACCESS_KEY_ID"),
                                     floe_setting(settings, NULL, "AWS_SECRET_ACCESS_KEY"),
                                     floe_setting(settings, NULL, "AWS_SESSION_TOKEN")};
}

static const char *find_region(GHashTable *settings, const char *key)
{
    const char *region = floe_setting(settings, key, NULL);
    if (!region)
        region = floe_setting(settings, "client.region", "AWS_REGION");
    return region ? region : floe_setting(settings, NULL, "AWS_DEFAULT_REGION");
}

static bool is_name(const char *text)
{
    return text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-")] == '\0';
}

static bool load(struct floe_aws_signer *signer, GHashTable *settings, const char *family,
                 const char *region_key, GError **error)
{
    signer->region = find_region(settings, region_key);
    signer->credentials = find_credentials(settings, family);
    const struct floe_credentials *keys = &signer->credentials;
    if (!signer->region || !is_name(signer->region))
        return floe_fail(error, EINVAL,
                         "the catalog needs a region such as us-east-1; set AWS_REGION (or %s)",
                         region_key);
    if (!keys->key_id || !keys->secret)
        return floe_fail(error, EINVAL,
                         "the catalog needs AWS keys; set AWS_ACCESS_KEY_ID and "
                         "AWS_SECRET_ACCESS_KEY (or %s.access-key-id and %s.secret-access-key)",
                         family, family);
    if (!floe_is_header_value(keys->key_id) ||
        (keys->session_token && !floe_is_header_value(keys->session_token)))
        return floe_fail(error, EINVAL,
                         "the catalog's AWS key or session token holds a control character");
    return true;
}

bool floe_aws_signer_for_glue(struct floe_aws_signer *signer, GHashTable *settings, GError **error)
{
    signer->service = "glue";
    return load(signer, settings, "glue", "glue.region", error);
}

bool floe_aws_signer_for_rest(struct floe_aws_signer *signer, GHashTable *settings, GError **error)
{
    const char *service = floe_setting(settings, "rest.signing-name", NULL);
    signer->service = service ? service : "execute-api";
    if (!is_name(signer->service))
        return floe_fail(error, EINVAL, "rest.signing-name must name a service, such as glue");
    return load(signer, settings, "rest", "rest.signing-region", error);
}

void floe_aws_sign(const struct floe_aws_signer *signer, floe_exchange *exchange)
{
    const char *host = exchange->url + floe_uri_scheme_length(exchange->url) + strlen("://");
    int host_size = (int)strcspn(host, "/?");
    const char *rest = host + host_size, *mark = strchr(rest, '?');
    g_autofree char *sent = g_strndup(rest, strcspn(rest, "?"));
    /* Every service but S3 signs the path encoded a second time. */
    g_autofree char *path = floe_uri_encode(*sent ? sent : "/", "/");
    g_ptr_array_add(exchange->headers, g_strdup_printf("host: %.*s", host_size, host));
    struct floe_signed_request request = {
        .method = exchange->body ? "POST" : "GET",
        .path = path,
        .query = mark ? mark + 1 : "",
        .body = exchange->body ? exchange->body : "",
        .service = signer->service,
        .region = signer->region,
        .time = time(NULL),
    };
    floe_sigv4_sign(&request, &signer->credentials, exchange->headers);
}
