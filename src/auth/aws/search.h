/* One search for AWS credentials, and what the sources along the chain have in common.
 * Everything here blocks, on a provider's thread. */
#pragma once

#include "src/auth/aws/config.h"
#include "src/auth/credentials.h"
#include "src/http/buffered_request.h"

struct floe_aws_search {
    const floe_aws_config *config;
    const char *region; /* for STS */
    int64_t deadline_ms;
    const atomic_bool *stopping;
};

/* A request that trusts the certificates which AWS's tools do. */
floe_buffered_request *floe_aws_request_new(const struct floe_aws_search *search,
                                            const char *server, const char *cure);

/* Runs it until the deadline, and a few more times if the server is busy. Fails only if
 * there is no answer. */
bool floe_aws_ask(const struct floe_aws_search *search, floe_buffered_request *request,
                  GError **error);

/* The token in a file. The path stays out of errors, in case it is the token itself. */
char *floe_aws_read_token(const struct floe_aws_search *search, const char *path, GError **error);
