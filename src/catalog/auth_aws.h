/* SigV4 for catalogs: Glue, and REST servers behind AWS's gateways. */
#pragma once

#include "src/auth/aws/config.h"
#include "src/http/buffered_request.h"
#include "src/store/store.h"

typedef struct floe_signer floe_signer;

/* Both read glue.* or rest.* settings, then client.* ones, then the AWS_* variables, and
 * leave the rest to the stores' credential chain. They borrow their arguments. */
floe_signer *floe_signer_for_glue(GHashTable *settings, floe_stores *stores, GError **error);
floe_signer *floe_signer_for_rest(GHashTable *settings, floe_stores *stores, GError **error);
void floe_signer_free(floe_signer *signer);

/* Signs a request that is otherwise complete. Blocks if the credentials must be fetched first.
 * Returns them, valid until the next call. */
const struct floe_access_key *floe_signer_sign(floe_signer *signer, floe_buffered_request *request,
                                               GError **error);

/* Notes that the server rejected the credentials of `request`. True if others may come. */
bool floe_signer_rejected(floe_signer *signer, const floe_buffered_request *request);

/* The region in the setting `key`, else in client.region, else in `aws`; or NULL. */
const char *floe_signer_region(GHashTable *settings, const char *key, const floe_aws_config *aws);
