#include "src/auth/credentials.h"

floe_keys *floe_keys_new(struct floe_credentials credentials, int64_t expiry_ms)
{
    floe_keys *keys = g_new0(floe_keys, 1);
    keys->references = 1;
    keys->credentials =
        (struct floe_credentials){g_strdup(credentials.key_id), g_strdup(credentials.secret),
                                  g_strdup(credentials.session_token)};
    keys->expiry_ms = expiry_ms;
    return keys;
}

floe_keys *floe_keys_ref(floe_keys *keys)
{
    keys->references++;
    return keys;
}

void floe_keys_unref(floe_keys *keys)
{
    if (--keys->references > 0)
        return;
    g_free((char *)keys->credentials.key_id);
    g_free((char *)keys->credentials.secret);
    g_free((char *)keys->credentials.session_token);
    g_free(keys->origin);
    g_free(keys);
}
