#include "src/auth/credentials.h"

floe_credentials *floe_credentials_new(struct floe_access_key access_key, int64_t expiry_ms)
{
    floe_credentials *credentials = g_new0(floe_credentials, 1);
    credentials->references = 1;
    credentials->access_key =
        (struct floe_access_key){g_strdup(access_key.key_id), g_strdup(access_key.secret),
                                 g_strdup(access_key.session_token)};
    credentials->expiry_ms = expiry_ms;
    return credentials;
}

floe_credentials *floe_credentials_ref(floe_credentials *credentials)
{
    credentials->references++;
    return credentials;
}

void floe_credentials_unref(floe_credentials *credentials)
{
    if (--credentials->references > 0)
        return;
    g_free((char *)credentials->access_key.key_id);
    g_free((char *)credentials->access_key.secret);
    g_free((char *)credentials->access_key.session_token);
    g_free(credentials->origin);
    g_free(credentials);
}
