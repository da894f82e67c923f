/* Where AWS credentials come from when the settings and the variables hold none: web identity,
 * the profile, the container endpoint, instance metadata. The first that is configured
 * decides, so a failure never leads on to another identity. With none, the credentials are
 * anonymous. Each search reads the files afresh. */
#pragma once

#include "src/auth/provider.h"

#include <stdint.h>

/* Reads nothing yet. `settings` may give STS its region. A search ends well within
 * `timeout_ms`, so that those who wait for it hear why it failed. */
struct floe_credential_source *floe_aws_chain_new(GHashTable *settings, int64_t timeout_ms);

/* The credentials in the variables, perhaps not whole. */
struct floe_access_key floe_aws_environment_credentials(void);
