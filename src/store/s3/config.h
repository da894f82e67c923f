/* Where S3 is and who we are to it, from settings, the AWS_* variables and the profile. */
#pragma once

#include "src/auth/aws/config.h"
#include "src/http/sigv4.h"

struct floe_s3_config {
    char *scheme;
    char *endpoint; /* SCHEME://HOST[:PORT][/PREFIX] */
    bool is_aws;
    bool path_style;
    const char *region;
    const char *ca_file;
    bool is_anonymous;
    bool wants_md5;                    /* on uploads, in place of a CRC-32 */
    struct floe_access_key access_key; /* no key_id: anonymous, or left to the chain */
};

/* Borrows from `settings`, `aws` and the environment. Clear it even after a failure. */
bool floe_s3_config_load(struct floe_s3_config *config, GHashTable *settings,
                         const floe_aws_config *aws, GError **error);
void floe_s3_config_clear(struct floe_s3_config *config);

/* The endpoint for a bucket in `region`. Only AWS's own depends on it. */
char *floe_s3_config_endpoint(const struct floe_s3_config *config, const char *region);

/* The endpoint that was asked for; NULL means AWS. */
const char *floe_s3_endpoint(GHashTable *settings, const floe_aws_config *aws);

/* The user's settings, with what they leave open taken from a catalog's. The credentials
 * come whole from one side. An endpoint in `aws` also wins, since a catalog often
 * knows the store by a name that only its own network has. */
GHashTable *floe_s3_settings_merge(GHashTable *own, GHashTable *vended, const floe_aws_config *aws);

/* Whether the settings themselves hold an access key. */
bool floe_s3_settings_have_credentials(GHashTable *settings);

bool floe_s3_knows_setting(const char *key);

/* Adds the key of every setting, as a static string. */
void floe_s3_setting_names(GPtrArray *names);
