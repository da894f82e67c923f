#include "src/catalog/auth_aws.h"

#include "src/auth/aws/chain.h"
#include "src/base/setting.h"

#define TICK_MS 10

struct floe_signer {
    floe_stores *stores;
    const char *service;
    char *region;
    struct floe_access_key given;  /* no key_id: the chain's serve */
    floe_credentials *credentials; /* the chain's, as last used */
    bool are_rejected;
};

static const char *family_setting(GHashTable *settings, const char *family, const char *name)
{
    g_autofree char *key = g_strjoin(".", family, name, NULL);
    return floe_setting(settings, key, NULL);
}

/* The three come from one place, since a token belongs to its key. */
static struct floe_access_key find_credentials(GHashTable *settings, const char *family)
{
    const char *families[] = {family, "client"};
    for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
        struct floe_access_key found = {family_setting(settings, families[i], "access-key-id"),
                                        family_setting(settings, families[i], "secret-access-key"),
                                        family_setting(settings, families[i], "session-token")};
        if (found.key_id || found.secret)
            return found;
    }
    return floe_aws_environment_credentials();
}

static bool check_access_key(const struct floe_access_key *credentials, const char *family,
                             GError **error)
{
    if (!credentials->key_id != !credentials->secret)
        return floe_fail(error, EINVAL,
                         "the catalog has half of its AWS keys; set both AWS_ACCESS_KEY_ID and "
                         "AWS_SECRET_ACCESS_KEY (or %s.access-key-id and %s.secret-access-key)",
                         family, family);
    if (credentials->key_id &&
        (!floe_is_header_value(credentials->key_id) ||
         (credentials->session_token && !floe_is_header_value(credentials->session_token))))
        return floe_fail(error, EINVAL,
                         "the catalog's AWS key or session token holds a control character");
    return true;
}

const char *floe_signer_region(GHashTable *settings, const char *key, const floe_aws_config *aws)
{
    const char *region = floe_setting(settings, key, NULL);
    if (!region)
        region = floe_setting(settings, "client.region", NULL);
    return region ? region : aws->region;
}

static char *load_region(GHashTable *settings, const char *key, GError **error)
{
    g_autoptr(floe_aws_config) aws = floe_aws_config_load(NULL);
    const char *region = floe_signer_region(settings, key, aws);
    if (region && floe_aws_is_name(region))
        return g_strdup(region);
    if (aws->error)
        floe_fail_with(error, aws->error);
    else
        floe_fail(error, EINVAL,
                  "the catalog needs a region such as us-east-1; set AWS_REGION (or %s)", key);
    return NULL;
}

static floe_signer *signer_new(const char *service, const char *family, const char *region_key,
                               GHashTable *settings, floe_stores *stores, GError **error)
{
    floe_signer signer = {
        .stores = stores, .service = service, .given = find_credentials(settings, family)};
    if (check_access_key(&signer.given, family, error))
        signer.region = load_region(settings, region_key, error);
    return signer.region ? g_memdup2(&signer, sizeof signer) : NULL;
}

floe_signer *floe_signer_for_glue(GHashTable *settings, floe_stores *stores, GError **error)
{
    return signer_new("glue", "glue", "glue.region", settings, stores, error);
}

floe_signer *floe_signer_for_rest(GHashTable *settings, floe_stores *stores, GError **error)
{
    const char *service = floe_setting(settings, "rest.signing-name", NULL);
    if (service && !floe_aws_is_name(service)) {
        floe_fail(error, EINVAL, "rest.signing-name must name a service, such as glue");
        return NULL;
    }
    return signer_new(service ? service : "execute-api", "rest", "rest.signing-region", settings,
                      stores, error);
}

void floe_signer_free(floe_signer *signer)
{
    g_free(signer->region);
    g_clear_pointer(&signer->credentials, floe_credentials_unref);
    g_free(signer);
}

/* The chain ends each search within the timeout. */
static floe_credentials *await_credentials(floe_stores *stores, const floe_credentials *rejected,
                                           GError **error)
{
    for (; !floe_stores_are_cancelled(stores); g_usleep(TICK_MS * G_TIME_SPAN_MILLISECOND)) {
        g_autoptr(GError) cause = NULL;
        floe_credentials *credentials =
            floe_credential_provider_take(floe_stores_aws_credentials(stores), rejected, &cause);
        if (cause)
            floe_fail_with(error, cause);
        if (credentials || cause)
            return credentials;
    }
    floe_fail(error, ECANCELED, "floefs is stopping");
    return NULL;
}

static const struct floe_access_key *chain_credentials(floe_signer *signer, GError **error)
{
    floe_credentials *credentials =
        await_credentials(signer->stores, signer->are_rejected ? signer->credentials : NULL, error);
    g_clear_pointer(&signer->credentials, floe_credentials_unref);
    signer->credentials = credentials;
    signer->are_rejected = credentials && !credentials->access_key.key_id;
    if (signer->are_rejected)
        floe_fail(error, EINVAL,
                  "the catalog needs AWS keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                  "or AWS_PROFILE; %s",
                  credentials->origin);
    return credentials && !signer->are_rejected ? &credentials->access_key : NULL;
}

const struct floe_access_key *floe_signer_sign(floe_signer *signer, floe_buffered_request *request,
                                               GError **error)
{
    const struct floe_access_key *access_key =
        signer->given.key_id ? &signer->given : chain_credentials(signer, error);
    if (access_key)
        floe_buffered_request_sign(request, access_key, signer->service, signer->region);
    return access_key;
}

bool floe_signer_rejected(floe_signer *signer, const floe_buffered_request *request)
{
    /* Calls that were under way with older credentials say nothing of these. */
    const char *key_id = signer->credentials ? signer->credentials->access_key.key_id : NULL;
    g_autofree char *scope = key_id ? g_strconcat("Credential=", key_id, "/", NULL) : NULL;
    for (guint i = 0; scope && i < request->headers->len; i++)
        signer->are_rejected |= strstr(request->headers->pdata[i], scope) != NULL;
    return !signer->given.key_id;
}
