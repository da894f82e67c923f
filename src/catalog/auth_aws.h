/* SigV4 for catalogs: Glue, and REST servers behind AWS's gateways. */
#pragma once

#include "src/catalog/api_exchange.h"
#include "src/store/sigv4.h"

/* Borrows from the settings and the environment. */
struct floe_aws_signer {
    const char *service;
    const char *region;
    struct floe_credentials credentials;
};

/* Reads glue.* or rest.* settings, then client.* ones, then the AWS_* variables. */
bool floe_aws_signer_for_glue(struct floe_aws_signer *signer, GHashTable *settings, GError **error);
bool floe_aws_signer_for_rest(struct floe_aws_signer *signer, GHashTable *settings, GError **error);

/* Signs the exchange's URL, whose query is sorted, its body and its headers. */
void floe_aws_sign(const struct floe_aws_signer *signer, floe_exchange *exchange);

/* A setting, else a variable; NULL if both are unset or empty. Either name may be NULL. */
const char *floe_setting(GHashTable *settings, const char *key, const char *variable);
