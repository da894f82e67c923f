/* The proxy variables. As in AWS's tools, and unlike curl alone, either case will do. */
#pragma once

#include <glib.h>

/* The name of the variable that gives the proxy for `url`, no_proxy aside; or NULL. */
const char *floe_proxy_variable(const char *url);

/* The password of the proxy for `url`, in each spelling that a server could echo. */
GStrv floe_proxy_secrets(const char *url);
