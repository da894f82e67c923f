/* Where S3 is and who we are to it, from settings and the AWS_* variables. */
#pragma once

#include "base/error.h"
#include "src/store/sigv4.h"

struct floe_s3_config {
    char *scheme;
    char *host;      /* with its port, if one was given */
    char *base_path; /* "" or "/PREFIX" */
    char *endpoint;  /* the three together */
    bool is_aws;
    bool path_style;
    const char *region;
    const char *ca_file;
    struct floe_credentials credentials; /* no key_id: anonymous */
};

/* Borrows from `settings` and the environment. Clear it even after a failure. */
bool floe_s3_config_load(struct floe_s3_config *config, GHashTable *settings, GError **error);
void floe_s3_config_clear(struct floe_s3_config *config);

/* The endpoint that was asked for; NULL means AWS. */
const char *floe_s3_endpoint(GHashTable *settings);

/* The user's settings, with what they leave open taken from a catalog's. The keys
 * come whole from one side. An endpoint in the environment also wins, since a
 * catalog often knows the store by a name that only its own network has. */
GHashTable *floe_s3_settings_merge(GHashTable *own, GHashTable *vended);

/* Whether the settings themselves hold an access key. */
bool floe_s3_settings_have_keys(GHashTable *settings);

bool floe_s3_knows_setting(const char *key);
