/* Credentials from the platform's own endpoints: a container's, as on ECS and EKS, and an EC2
 * instance's, by IMDSv2 alone. Neither is ever reached through a proxy. */
#pragma once

#include "src/auth/aws/search.h"

/* Whether the variables name a container endpoint. */
bool floe_container_is_named(void);

/* Its URL, if AWS's rule allows it: HTTPS, loopback, or the agent of ECS or EKS. */
char *floe_container_url(GError **error);

floe_credentials *floe_container_credentials(const struct floe_aws_search *search, GError **error);

/* With no trailing slash. ENOENT if the service is not to be asked. */
char *floe_instance_url(const floe_aws_config *config, GError **error);

/* ENOENT if this seems to be no instance with a role. */
floe_credentials *floe_instance_credentials(const struct floe_aws_search *search, GError **error);
