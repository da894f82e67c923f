/* A role's credentials, from AWS's Security Token Service. */
#pragma once

#include "src/auth/aws/search.h"

struct floe_aws_role {
    const char *arn;
    /* Optional: */
    const char *session_name;
    const char *external_id;
    const char *duration_s;
};

floe_credentials *floe_sts_assume_role(const struct floe_aws_search *search,
                                       const struct floe_aws_role *role,
                                       const floe_credentials *caller, GError **error);

/* Reads the token afresh, since whoever issues it also replaces it. */
floe_credentials *floe_sts_assume_web_identity(const struct floe_aws_search *search,
                                               const struct floe_aws_role *role,
                                               const char *token_file, GError **error);
