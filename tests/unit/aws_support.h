/* Keeps the developer's own AWS settings, and any cloud's metadata service, out of a test. */
#pragma once

#include "tests/unit/support.h"

static inline void isolate_from_aws(void)
{
    g_auto(GStrv) variables = g_listenv();
    for (char **name = variables; *name; name++) {
        if (g_str_has_prefix(*name, "AWS_"))
            g_unsetenv(*name);
    }
    g_setenv("AWS_EC2_METADATA_DISABLED", "true", TRUE);
    g_setenv("AWS_CONFIG_FILE", "/dev/null", TRUE);
    g_setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", TRUE);
}
