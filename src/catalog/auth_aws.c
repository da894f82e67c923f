#include "src/catalog/auth_aws.h"

#include "src/auth/aws/chain.h"
#include "src/base/setting.h"

#define TICK_MS 10

struct floe_signer {
    floe_stores *stores;
    const char *service;
    char *region;
    struct floe_credentials given; /* no key_id: the chain's serve */
    floe_keys *keys;               /* the chain's, as last used */
    bool are_rejected;
};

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
    return floe_aws_environment_credentials();
}

static bool check_credentials(const struct floe_credentials *keys, const char *family,
                              GError **error)
{
    if (!keys->key_id != !keys->secret)
        return floe_fail(error, EINVAL,
                         "the catalog has half of its AWS keys; set both AWS_ACCESS_KEY_ID and "
                         "AWS_SECRET_ACCESS_KEY (or %s.access-key-id and %s.secret-access-key)",
                         family, family);
    if (keys->key_id && (!floe_is_header_value(keys->key_id) ||
                         (keys->session_token && !floe_is_header_value(keys->session_token))))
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
    if (check_credentials(&signer.given, family, error))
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
    g_clear_pointer(&signer->keys, floe_keys_unref);
    g_free(signer);
}

/* The chain ends each search within the timeout. */
static floe_keys *await_keys(floe_stores *stores, const floe_keys *rejected, GError **error)
{
    for (; !floe_stores_are_cancelled(stores); g_usleep(TICK_MS * G_TIME_SPAN_MILLISECOND)) {
        g_autoptr(GError) cause = NULL;
        floe_keys *keys = floe_lease_take(floe_stores_aws_keys(stores), rejected, &cause);
        if (cause)
            floe_fail_with(error, cause);
        if (keys || cause)
            return keys;
    }
    floe_fail(error, ECANCELED, "floefs is stopping");
    return NULL;
}

static const struct floe_credentials *chain_credentials(floe_signer *signer, GError **error)
{
    floe_keys *keys = await_keys(signer->stores, signer->are_rejected ? signer->keys : NULL, error);
    g_clear_pointer(&signer->keys, floe_keys_unref);
    signer->keys = keys;
    signer->are_rejected = keys && !keys->credentials.key_id;
    if (signer->are_rejected)
        floe_fail(error, EINVAL,
                  "the catalog needs AWS keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                  "or AWS_PROFILE; %s",
                  keys->origin);
    return keys && !signer->are_rejected ? &keys->credentials : NULL;
}

const struct floe_credentials *floe_signer_sign(floe_signer *signer, floe_exchange *exchange,
                                                GError **error)
{
    const struct floe_credentials *credentials =
        signer->given.key_id ? &signer->given : chain_credentials(signer, error);
    if (credentials)
        floe_exchange_sign(exchange, credentials, signer->service, signer->region);
    return credentials;
}

bool floe_signer_rejected(floe_signer *signer, const floe_exchange *exchange)
{
    /* Calls that were under way with older keys say nothing of these. */
    const char *key_id = signer->keys ? signer->keys->credentials.key_id : NULL;
    g_autofree char *scope = key_id ? g_strconcat("Credential=", key_id, "/", NULL) : NULL;
    for (guint i = 0; scope && i < exchange->headers->len; i++)
        signer->are_rejected |= strstr(exchange->headers->pdata[i], scope) != NULL;
    return !signer->given.key_id;
}
