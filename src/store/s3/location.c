#include "src/store/s3/location.h"

#include "src/base/thread.h"
#include "src/base/uri.h"
#include "src/store/s3/reply.h"

const char *floe_s3_key_of(const char *uri)
{
    const char *slash = strchr(uri + strlen("s3://"), '/');
    return slash ? slash + 1 : "";
}

struct floe_s3_target floe_s3_target_of(struct floe_s3_access *access, const char *uri)
{
    const char *bucket = uri + strlen("s3://");
    size_t length = strcspn(bucket, "/");
    return (struct floe_s3_target){.access = access,
                                   .uri = uri,
                                   .bucket = g_strndup(bucket, length),
                                   .key = floe_s3_key_of(uri)};
}

static void forget_route(struct floe_s3_target *target)
{
    g_clear_pointer(&target->grant, floe_grant_unref);
    g_clear_pointer(&target->keys, floe_keys_unref);
    g_clear_pointer(&target->region, g_free);
    g_clear_pointer(&target->endpoint, g_free);
    g_clear_error(&target->error);
}

void floe_s3_target_clear(struct floe_s3_target *target)
{
    forget_route(target);
    g_free(target->bucket);
    g_clear_pointer(&target->rejected_grant, floe_grant_unref);
    g_clear_pointer(&target->rejected_keys, floe_keys_unref);
}

static char *place_of(const struct floe_s3_target *target)
{
    return floe_uri_join(target->grant->config.endpoint, target->bucket);
}

static char *region_of(const struct floe_s3_target *target)
{
    g_autofree char *place = place_of(target);
    FLOE_LOCK(&target->access->lock);
    const char *learned = g_hash_table_lookup(target->access->regions, place);
    return g_strdup(learned ? learned : target->grant->config.region);
}

/* The chain may have found keys, or failed to, that were never meant for this bucket. */
static void mention_anonymous(GError *error)
{
    g_autofree char *message = error->message;
    error->message = g_strconcat(message, "; for a public bucket, --set s3.anonymous=true", NULL);
}

/* False while they are on their way. A request that is late makes do with rejected ones. */
static bool find_keys(struct floe_s3_target *target, bool is_late)
{
    const struct floe_s3_config *config = &target->grant->config;
    if (config->credentials.key_id || config->is_anonymous)
        return true;
    target->keys = floe_lease_take(target->access->lease, is_late ? NULL : target->rejected_keys,
                                   &target->error);
    if (target->error)
        mention_anonymous(target->error);
    return target->keys || target->error;
}

const char *floe_s3_target_route(void *data, bool is_late)
{
    struct floe_s3_target *target = data;
    forget_route(target);
    target->grant =
        floe_grants_find(target->access->grants, target->uri, target->rejected_grant, is_late);
    if (target->grant && target->grant->error)
        target->error = g_error_copy(target->grant->error);
    else if (!target->grant || !find_keys(target, is_late))
        return NULL;
    if (target->error)
        return "S3";
    target->region = region_of(target);
    target->endpoint = floe_s3_config_endpoint(&target->grant->config, target->region);
    return target->endpoint;
}

static const struct floe_credentials *credentials_of(const struct floe_s3_target *target)
{
    return target->keys ? &target->keys->credentials : &target->grant->config.credentials;
}

void floe_s3_target_address(const struct floe_s3_target *target, const char *key, const char *query,
                            struct floe_http_request *request)
{
    if (target->error) {
        request->error = g_error_copy(target->error);
        return;
    }
    const struct floe_s3_config *config = &target->grant->config;
    const char *server = floe_uri_after_scheme(target->endpoint);
    int server_size = (int)strcspn(server, "/");
    /* AWS's wildcard certificate does not cover a bucket with a dot. */
    bool path_style = config->path_style || (config->is_aws && strpbrk(target->bucket, "._"));
    g_autofree char *host = path_style
                                ? g_strndup(server, (size_t)server_size)
                                : g_strdup_printf("%s.%.*s", target->bucket, server_size, server);
    g_autofree char *name = path_style ? floe_uri_join(target->bucket, key) : g_strdup(key);
    g_autofree char *encoded = floe_uri_encode(name, "/");
    g_autofree char *path = g_strconcat(server + server_size, "/", encoded, NULL);

    request->url = g_strconcat(config->scheme, "://", host, path, *query ? "?" : "", query, NULL);
    request->ca_file = config->ca_file;
    request->ca_cure = FLOE_AWS_CA_CURE;
    request->url_cure = "check the network and " FLOE_S3_ENDPOINT_NAMES;
    g_ptr_array_add(request->headers, g_strconcat("host: ", host, NULL));
    /* A payload's checksum is signed, which spares hashing it again. */
    const char *body = request->payload.size > 0 ? NULL : request->body ? request->body : "";
    const char *method = request->method ? request->method : "GET";
    struct floe_signed_request what = {
        method, path, query, body, "s3", target->region, .time = time(NULL)};
    if (credentials_of(target)->key_id)
        floe_sigv4_sign(&what, credentials_of(target), request->headers);
}

static bool follow_region(struct floe_s3_target *target, const struct floe_s3_refusal *refusal)
{
    char *region = target->was_redirected ? NULL : floe_s3_other_region(refusal);
    if (!region)
        return false;
    target->was_redirected = true;
    FLOE_LOCK(&target->access->lock);
    g_hash_table_insert(target->access->regions, place_of(target), region);
    return true;
}

static bool renew_grant(struct floe_s3_target *target)
{
    if (target->rejected_grant ||
        !floe_grants_reject(target->access->grants, target->uri, target->grant))
        return false;
    target->rejected_grant = floe_grant_ref(target->grant);
    return true;
}

/* Where a search has found no keys the next seldom does, so nobody waits for it. */
static bool renew_keys(struct floe_s3_target *target, const struct floe_s3_refusal *refusal)
{
    if (target->rejected_keys || !floe_s3_blames_keys(refusal))
        return false;
    floe_lease_reject(target->access->lease, target->keys);
    target->rejected_keys = floe_keys_ref(target->keys);
    return !refusal->anonymous;
}

bool floe_s3_target_refused(struct floe_s3_target *target,
                            const struct floe_http_response *response, GError **error)
{
    struct floe_s3_refusal refusal = {
        .status = response->status,
        .body = response->body,
        .bucket_region = floe_http_header(response, "x-amz-bucket-region"),
        .endpoint = target->endpoint,
        .bucket = target->bucket,
        .region = target->region,
        .anonymous = !credentials_of(target)->key_id,
        .is_written = target->is_written,
        .has_vended_keys = target->grant->has_vended_keys,
        .origin = target->grant->config.is_anonymous ? "s3.anonymous is set"
                  : target->keys                     ? target->keys->origin
                                                     : NULL,
        .session_token = credentials_of(target)->session_token,
    };
    g_autoptr(GError) cause = NULL;
    floe_s3_explain(&refusal, &cause);
    if (target->keys && !refusal.anonymous && floe_s3_blames_keys(&refusal))
        mention_anonymous(cause);
    if (cause->code == EACCES)
        target->goes_again = target->keys ? renew_keys(target, &refusal) : renew_grant(target);
    else if (cause->code == ENXIO)
        target->goes_again = follow_region(target, &refusal);
    return floe_fail_with(error, cause);
}

bool floe_s3_target_goes_again(struct floe_s3_target *target)
{
    bool goes_again = target->goes_again;
    target->goes_again = false;
    return goes_again;
}
