#include "src/auth/aws/chain.h"

#include "src/auth/aws/metadata.h"
#include "src/auth/aws/process.h"
#include "src/auth/aws/reply.h"
#include "src/auth/aws/sts.h"
#include "src/base/setting.h"

#define MAX_ROLES 16
#define TOKEN_FILE "AWS_WEB_IDENTITY_TOKEN_FILE"

typedef floe_credentials *source_fn(const struct floe_aws_search *search, GError **error);

struct chain {
    struct floe_credential_source source;
    char *folder;
    char *region; /* from the settings, or NULL */
    int64_t timeout_ms;
    source_fn *chosen; /* once it has given credentials */
};

/* The profiles whose roles wait for the credentials of the next, innermost first. */
struct role_chain {
    const char *name;
    const struct role_chain *outer;
    unsigned length;
};

/* Names the source, on its credentials or in its error. */
static floe_credentials *credit(floe_credentials *credentials, const char *origin, GError **error)
{
    if (credentials) {
        g_free(credentials->origin);
        credentials->origin = g_strdup(origin);
    }
    g_prefix_error(error, "%s: ", origin);
    return credentials;
}

struct floe_access_key floe_aws_environment_credentials(void)
{
    return (struct floe_access_key){floe_variable("AWS_ACCESS_KEY_ID"),
                                    floe_variable("AWS_SECRET_ACCESS_KEY"),
                                    floe_variable("AWS_SESSION_TOKEN")};
}

static floe_credentials *from_environment(const struct floe_aws_search *search, GError **error)
{
    return credit(floe_aws_credentials_new(floe_aws_environment_credentials(), NULL, error),
                  "the environment", error);
}

static floe_credentials *from_web_identity(const struct floe_aws_search *search, GError **error)
{
    struct floe_aws_role role = {
        .arn = floe_aws_option(search->config, "AWS_ROLE_ARN", "role_arn"),
        .session_name =
            floe_aws_option(search->config, "AWS_ROLE_SESSION_NAME", "role_session_name"),
    };
    floe_credentials *credentials = NULL;
    if (role.arn)
        credentials = floe_sts_assume_web_identity(search, &role, floe_variable(TOKEN_FILE), error);
    else
        floe_fail(error, EINVAL, "AWS_ROLE_ARN is not set");
    return credit(credentials, "the web identity in " TOKEN_FILE, error);
}

static floe_credentials *from_container(const struct floe_aws_search *search, GError **error)
{
    return credit(floe_container_credentials(search, error), "the container endpoint", error);
}

static floe_credentials *from_instance(const struct floe_aws_search *search, GError **error)
{
    return credit(floe_instance_credentials(search, error), "instance metadata", error);
}

static floe_credentials *from_credential_source(const struct floe_aws_search *search,
                                                const char *name, GError **error)
{
    static const struct {
        const char *name;
        source_fn *fetch;
    } sources[] = {{"Environment", from_environment},
                   {"EcsContainer", from_container},
                   {"Ec2InstanceMetadata", from_instance}};
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        if (g_ascii_strcasecmp(name, sources[i].name) == 0)
            return sources[i].fetch(search, error);
    }
    floe_fail(error, EINVAL,
              "credential_source must be Environment, EcsContainer or Ec2InstanceMetadata");
    return NULL;
}

static const char *value_of(GHashTable *profile, const char *key)
{
    return floe_setting(profile, key, NULL);
}

static bool has_own_credentials(GHashTable *profile)
{
    return value_of(profile, "aws_access_key_id") || value_of(profile, "aws_secret_access_key");
}

static bool needs_login(GHashTable *profile)
{
    /* A session alone, without an account, serves other things than credentials. */
    return value_of(profile, "sso_account_id") || value_of(profile, "sso_role_name") ||
           value_of(profile, "login_session");
}

static bool offers_credentials(GHashTable *profile)
{
    return has_own_credentials(profile) || needs_login(profile) || value_of(profile, "role_arn") ||
           value_of(profile, "web_identity_token_file") || value_of(profile, "credential_process");
}

static floe_credentials *refuse_login(const char *kind, const char *name, GError **error)
{
    floe_fail(error, ENOTSUP,
              "floefs cannot log in with %s; log in with the AWS CLI, and use another profile "
              "that has credential_process = aws configure export-credentials --profile %s",
              kind, name);
    return NULL;
}

static floe_credentials *from_profile(const struct floe_aws_search *search, const char *name,
                                      const struct role_chain *outer, GError **error);

static floe_credentials *from_role(const struct floe_aws_search *search, GHashTable *profile,
                                   const struct role_chain *role_chain, GError **error)
{
    struct floe_aws_role role = {
        value_of(profile, "role_arn"), value_of(profile, "role_session_name"),
        value_of(profile, "external_id"), value_of(profile, "duration_seconds")};
    const char *token_file = value_of(profile, "web_identity_token_file");
    const char *source_profile = value_of(profile, "source_profile");
    const char *credential_source = value_of(profile, "credential_source");
    if (value_of(profile, "mfa_serial"))
        return refuse_login("MFA", role_chain->name, error);
    if (token_file)
        return floe_sts_assume_web_identity(search, &role, token_file, error);
    if (!source_profile == !credential_source) {
        floe_fail(error, EINVAL, "role_arn needs either source_profile or credential_source");
        return NULL;
    }
    g_autoptr(floe_credentials) caller =
        source_profile ? from_profile(search, source_profile, role_chain, error)
                       : from_credential_source(search, credential_source, error);
    return caller ? floe_sts_assume_role(search, &role, caller, error) : NULL;
}

static bool is_endless(const struct role_chain *role_chain)
{
    for (const struct role_chain *outer = role_chain->outer; outer; outer = outer->outer) {
        if (g_str_equal(outer->name, role_chain->name))
            return true;
    }
    return role_chain->length > MAX_ROLES;
}

/* The chosen profile's role comes before its own credentials. Those of a source come first,
 * which lets a profile be its own source. */
static floe_credentials *resolve(const struct floe_aws_search *search, GHashTable *profile,
                                 const struct role_chain *role_chain, GError **error)
{
    bool has_role = value_of(profile, "role_arn");
    if (has_own_credentials(profile) && (role_chain->outer || !has_role)) {
        struct floe_access_key own = {value_of(profile, "aws_access_key_id"),
                                      value_of(profile, "aws_secret_access_key"),
                                      value_of(profile, "aws_session_token")};
        return floe_aws_credentials_new(own, NULL, error);
    }
    if (is_endless(role_chain))
        floe_fail(error, ELOOP, "source_profile leads in a loop, or through over %d roles",
                  MAX_ROLES);
    else if (has_role)
        return from_role(search, profile, role_chain, error);
    else if (value_of(profile, "credential_process"))
        return floe_process_credentials(search, value_of(profile, "credential_process"), error);
    else if (needs_login(profile))
        return refuse_login("SSO or a browser", role_chain->name, error);
    else
        floe_fail(error, EINVAL, "it has no keys, role_arn or credential_process");
    return NULL;
}

static floe_credentials *from_profile(const struct floe_aws_search *search, const char *name,
                                      const struct role_chain *outer, GError **error)
{
    struct role_chain role_chain = {name, outer, outer ? outer->length + 1 : 0};
    GHashTable *profile = floe_aws_profile(search->config, name);
    if (!profile)
        floe_fail(error, EINVAL, "there is no such profile");
    g_autofree char *origin = g_strconcat("profile ", name, NULL);
    return credit(profile ? resolve(search, profile, &role_chain, error) : NULL, origin, error);
}

static floe_credentials *from_chosen_profile(const struct floe_aws_search *search, GError **error)
{
    return from_profile(search, search->config->profile, NULL, error);
}

static source_fn *first_configured(const floe_aws_config *config)
{
    GHashTable *profile = floe_aws_profile(config, config->profile);
    if (floe_variable(TOKEN_FILE))
        return from_web_identity;
    if (profile && offers_credentials(profile))
        return from_chosen_profile;
    return floe_container_is_named() ? from_container : from_instance;
}

/* The choice is kept, or a file caught half-written could lead on to another identity. */
static floe_credentials *walk(struct chain *chain, const struct floe_aws_search *search,
                              GError **error)
{
    if (search->config->error) {
        floe_fail_with(error, search->config->error);
        return NULL;
    }
    if (chain->chosen)
        return chain->chosen(search, error);
    source_fn *source = first_configured(search->config);
    g_autoptr(GError) cause = NULL;
    floe_credentials *credentials = source(search, &cause);
    if (credentials)
        chain->chosen = source;
    else if (source == from_instance && cause->code == ENOENT)
        credentials = credit(floe_credentials_new((struct floe_access_key){0}, FLOE_NEVER),
                             cause->message, NULL);
    else
        floe_fail_with(error, cause);
    return credentials;
}

static floe_credentials *fetch(struct floe_credential_source *source, const atomic_bool *stopping,
                               GError **error)
{
    struct chain *chain = (struct chain *)source;
    g_autoptr(floe_aws_config) config = floe_aws_config_load(chain->folder);
    const char *region = chain->region ? chain->region : config->region;
    struct floe_aws_search search = {config, region ? region : FLOE_AWS_USUAL_REGION,
                                     floe_now_ms() + chain->timeout_ms * 3 / 4, stopping};
    floe_credentials *credentials = walk(chain, &search, error);
    g_prefix_error(error, "cannot get AWS keys: ");
    return credentials;
}

static void chain_free(struct floe_credential_source *source)
{
    struct chain *chain = (struct chain *)source;
    g_free(chain->folder);
    g_free(chain->region);
    g_free(chain);
}

struct floe_credential_source *floe_aws_chain_new(GHashTable *settings, int64_t timeout_ms)
{
    const char *region = floe_setting(settings, "client.region", NULL);
    struct chain *chain = g_new(struct chain, 1);
    *chain = (struct chain){
        .source = {fetch, chain_free},
        .folder = g_get_current_dir(),
        .region = g_strdup(region ? region : floe_setting(settings, "s3.region", NULL)),
        .timeout_ms = timeout_ms,
    };
    return &chain->source;
}
