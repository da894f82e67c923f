/* Credentials from a profile's credential_process. */
#pragma once

#include "src/auth/aws/search.h"

/* Splits `command` as a shell does, but runs none, and kills it at the deadline. No error
 * quotes its arguments or its output, and its stderr is dropped: all may hold secrets. */
floe_credentials *floe_process_credentials(const struct floe_aws_search *search,
                                           const char *command, GError **error);
