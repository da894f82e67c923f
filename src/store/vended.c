#include "src/store/vended.h"

#include "src/base/setting.h"
#include "src/base/thread.h"

struct owner {
    char **prefixes;
    bool is_rejected;
};

struct floe_grants {
    floe_aws_config *aws;
    GHashTable *settings; /* the user's own, as first given */
    GError *error;        /* why those cannot be used */

    pthread_mutex_t lock; /* guards the rest */
    floe_grant *own;
    GHashTable *by_prefix; /* prefix -> floe_grant, of whichever owner gave it last */
    GHashTable *owners;    /* name -> struct owner */
    bool are_expected;
};

/* Takes `settings`. */
static floe_grant *grant_new(const floe_grants *grants, GHashTable *settings, const char *owner)
{
    floe_grant *grant = g_new0(floe_grant, 1);
    grant->references = 1;
    grant->settings = settings;
    grant->owner = g_strdup(owner);
    floe_s3_config_load(&grant->config, settings, grants->aws, &grant->error);
    return grant;
}

floe_grant *floe_grant_ref(floe_grant *grant)
{
    grant->references++;
    return grant;
}

void floe_grant_unref(floe_grant *grant)
{
    if (--grant->references > 0)
        return;
    floe_s3_config_clear(&grant->config);
    g_clear_error(&grant->error);
    g_free(grant->owner);
    g_hash_table_unref(grant->settings);
    g_clear_pointer(&grant->vended, g_hash_table_unref);
    g_free(grant);
}

static void owner_free(void *data)
{
    struct owner *owner = data;
    g_strfreev(owner->prefixes);
    g_free(owner);
}

floe_grants *floe_grants_new(GHashTable *settings)
{
    floe_grants *grants = g_new0(floe_grants, 1);
    grants->aws = floe_aws_config_load(NULL);
    grants->settings = g_hash_table_ref(settings);
    grants->own = grant_new(grants, g_hash_table_ref(settings), NULL);
    grants->error = grants->own->error ? g_error_copy(grants->own->error) : NULL;
    pthread_mutex_init(&grants->lock, NULL);
    grants->by_prefix =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)floe_grant_unref);
    grants->owners = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, owner_free);
    return grants;
}

void floe_grants_free(floe_grants *grants)
{
    floe_grant_unref(grants->own);
    g_hash_table_unref(grants->settings);
    g_clear_error(&grants->error);
    g_hash_table_unref(grants->by_prefix);
    g_hash_table_unref(grants->owners);
    floe_aws_config_free(grants->aws);
    pthread_mutex_destroy(&grants->lock);
    g_free(grants);
}

void floe_grants_expect(floe_grants *grants, bool are_expected)
{
    FLOE_LOCK(&grants->lock);
    grants->are_expected = are_expected;
}

static void withdraw(floe_grants *grants, const char *name)
{
    const struct owner *owner = g_hash_table_lookup(grants->owners, name);
    for (char **prefix = owner ? owner->prefixes : NULL; prefix && *prefix; prefix++) {
        const floe_grant *grant = g_hash_table_lookup(grants->by_prefix, *prefix);
        if (grant && g_str_equal(grant->owner, name))
            g_hash_table_remove(grants->by_prefix, *prefix);
    }
}

static floe_grant *accept_offer(const floe_grants *grants, const char *owner, const char *prefix,
                                GHashTable *offer)
{
    GHashTable *own = grants->own->settings;
    floe_grant *grant = grant_new(grants, floe_s3_settings_merge(own, offer, grants->aws), owner);
    grant->has_vended_keys = !floe_s3_settings_have_keys(own) &&
                             floe_s3_settings_have_keys(offer) && !grant->config.is_anonymous;
    g_prefix_error(&grant->error, "with the S3 settings that the catalog gives, ");
    grant->vended = g_hash_table_ref(offer);
    if (!g_str_has_prefix(prefix, "s3")) {
        grant->offer = offer;
        grant->has_vended_keys = true;
    }
    return grant;
}

/* Every grant holds a part of the user's own settings, so all are made anew. */
static void follow_settings(floe_grants *grants)
{
    GHashTable *current = floe_settings_current(grants->settings);
    if (current == grants->own->settings)
        return;
    floe_grant_unref(grants->own);
    grants->own = grant_new(grants, g_hash_table_ref(current), NULL);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, grants->by_prefix);
    for (void *prefix, *value; g_hash_table_iter_next(&iter, &prefix, &value);) {
        const floe_grant *old = value;
        g_hash_table_iter_replace(&iter, accept_offer(grants, old->owner, prefix, old->vended));
    }
}

void floe_grants_put(floe_grants *grants, const char *owner, GHashTable *offers)
{
    g_autofree char **prefixes = (char **)g_hash_table_get_keys_as_array(offers, NULL);
    struct owner record = {.prefixes = g_strdupv(prefixes)};
    FLOE_LOCK(&grants->lock);
    withdraw(grants, owner);
    for (char **prefix = prefixes; *prefix; prefix++)
        g_hash_table_insert(
            grants->by_prefix, g_strdup(*prefix),
            accept_offer(grants, owner, *prefix, g_hash_table_lookup(offers, *prefix)));
    g_hash_table_insert(grants->owners, g_strdup(owner), g_memdup2(&record, sizeof record));
}

static bool is_rejected(floe_grants *grants, const char *name)
{
    const struct owner *owner = g_hash_table_lookup(grants->owners, name);
    return owner && owner->is_rejected;
}

bool floe_grants_are_rejected(floe_grants *grants, const char *owner)
{
    FLOE_LOCK(&grants->lock);
    return is_rejected(grants, owner);
}

void floe_grants_release(floe_grants *grants, const char *owner)
{
    FLOE_LOCK(&grants->lock);
    struct owner *record = g_hash_table_lookup(grants->owners, owner);
    if (record)
        record->is_rejected = false;
}

void floe_grants_retire(floe_grants *grants, const char *owner)
{
    FLOE_LOCK(&grants->lock);
    g_hash_table_remove(grants->owners, owner);
}

static floe_grant *longest_match(floe_grants *grants, const char *uri)
{
    if (g_hash_table_size(grants->by_prefix) == 0)
        return NULL;
    g_autofree char *prefix = g_strdup(uri);
    for (size_t length = strlen(uri); length > 0; prefix[--length] = '\0') {
        floe_grant *grant = g_hash_table_lookup(grants->by_prefix, prefix);
        if (grant)
            return grant;
    }
    return NULL;
}

/* Keys and an endpoint of the user's own leave nothing to wait for. */
static bool needs_catalog(const floe_grant *own, bool is_late)
{
    if (floe_s3_settings_have_keys(own->settings) && !own->config.is_aws)
        return false;
    return !is_late || !own->config.credentials.key_id;
}

floe_grant *floe_grants_find(floe_grants *grants, const char *uri, const floe_grant *rejected,
                             bool is_late)
{
    FLOE_LOCK(&grants->lock);
    follow_settings(grants);
    floe_grant *grant = longest_match(grants, uri);
    if (!grant && grants->are_expected && needs_catalog(grants->own, is_late))
        return NULL;
    if (grant && grant == rejected && !is_late && is_rejected(grants, grant->owner))
        return NULL;
    return floe_grant_ref(grant ? grant : grants->own);
}

bool floe_grants_reject(floe_grants *grants, const char *uri, const floe_grant *grant)
{
    if (!grant->has_vended_keys)
        return false;
    FLOE_LOCK(&grants->lock);
    if (longest_match(grants, uri) != grant)
        return true;
    struct owner *owner = g_hash_table_lookup(grants->owners, grant->owner);
    if (owner)
        owner->is_rejected = true;
    return owner;
}

const GError *floe_grants_error(const floe_grants *grants)
{
    return grants->error;
}
