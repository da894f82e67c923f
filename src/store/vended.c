#include "src/store/vended.h"

#include "src/base/setting.h"
#include "src/base/thread.h"

struct owner {
    char **prefixes;
    bool is_rejected;
};

struct floe_vended_credentials {
    floe_aws_config *aws;
    GHashTable *settings; /* the user's own, as first given */
    GError *error;        /* why those cannot be used */

    pthread_mutex_t lock; /* guards the rest */
    floe_vended_entry *own;
    GHashTable *by_prefix; /* prefix -> floe_vended_entry, of whichever owner gave it last */
    GHashTable *owners;    /* name -> struct owner */
    bool are_expected;
};

/* Takes `settings`. */
static floe_vended_entry *entry_new(const floe_vended_credentials *vended, GHashTable *settings,
                                    const char *owner)
{
    floe_vended_entry *vended_entry = g_new0(floe_vended_entry, 1);
    vended_entry->references = 1;
    vended_entry->settings = settings;
    vended_entry->owner = g_strdup(owner);
    floe_s3_config_load(&vended_entry->config, settings, vended->aws, &vended_entry->error);
    return vended_entry;
}

floe_vended_entry *floe_vended_entry_ref(floe_vended_entry *vended_entry)
{
    vended_entry->references++;
    return vended_entry;
}

void floe_vended_entry_unref(floe_vended_entry *vended_entry)
{
    if (--vended_entry->references > 0)
        return;
    floe_s3_config_clear(&vended_entry->config);
    g_clear_error(&vended_entry->error);
    g_free(vended_entry->owner);
    g_hash_table_unref(vended_entry->settings);
    g_clear_pointer(&vended_entry->vended, g_hash_table_unref);
    g_free(vended_entry);
}

static void owner_free(void *data)
{
    struct owner *owner = data;
    g_strfreev(owner->prefixes);
    g_free(owner);
}

floe_vended_credentials *floe_vended_credentials_new(GHashTable *settings)
{
    floe_vended_credentials *vended = g_new0(floe_vended_credentials, 1);
    vended->aws = floe_aws_config_load(NULL);
    vended->settings = g_hash_table_ref(settings);
    vended->own = entry_new(vended, g_hash_table_ref(settings), NULL);
    vended->error = vended->own->error ? g_error_copy(vended->own->error) : NULL;
    pthread_mutex_init(&vended->lock, NULL);
    vended->by_prefix = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                              (GDestroyNotify)floe_vended_entry_unref);
    vended->owners = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, owner_free);
    return vended;
}

void floe_vended_credentials_free(floe_vended_credentials *vended)
{
    floe_vended_entry_unref(vended->own);
    g_hash_table_unref(vended->settings);
    g_clear_error(&vended->error);
    g_hash_table_unref(vended->by_prefix);
    g_hash_table_unref(vended->owners);
    floe_aws_config_free(vended->aws);
    pthread_mutex_destroy(&vended->lock);
    g_free(vended);
}

void floe_vended_credentials_expect(floe_vended_credentials *vended, bool are_expected)
{
    FLOE_LOCK(&vended->lock);
    vended->are_expected = are_expected;
}

static void withdraw(floe_vended_credentials *vended, const char *name)
{
    const struct owner *owner = g_hash_table_lookup(vended->owners, name);
    for (char **prefix = owner ? owner->prefixes : NULL; prefix && *prefix; prefix++) {
        const floe_vended_entry *vended_entry = g_hash_table_lookup(vended->by_prefix, *prefix);
        if (vended_entry && g_str_equal(vended_entry->owner, name))
            g_hash_table_remove(vended->by_prefix, *prefix);
    }
}

static floe_vended_entry *accept_offer(const floe_vended_credentials *vended, const char *owner,
                                       const char *prefix, GHashTable *offer)
{
    GHashTable *own = vended->own->settings;
    floe_vended_entry *vended_entry =
        entry_new(vended, floe_s3_settings_merge(own, offer, vended->aws), owner);
    vended_entry->has_vended_credentials = !floe_s3_settings_have_credentials(own) &&
                                           floe_s3_settings_have_credentials(offer) &&
                                           !vended_entry->config.is_anonymous;
    g_prefix_error(&vended_entry->error, "with the S3 settings that the catalog gives, ");
    vended_entry->vended = g_hash_table_ref(offer);
    if (!g_str_has_prefix(prefix, "s3")) {
        vended_entry->offer = offer;
        vended_entry->has_vended_credentials = true;
    }
    return vended_entry;
}

/* Every entry holds a part of the user's own settings, so all are made anew. */
static void follow_settings(floe_vended_credentials *vended)
{
    GHashTable *current = floe_settings_current(vended->settings);
    if (current == vended->own->settings)
        return;
    floe_vended_entry_unref(vended->own);
    vended->own = entry_new(vended, g_hash_table_ref(current), NULL);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, vended->by_prefix);
    for (void *prefix, *value; g_hash_table_iter_next(&iter, &prefix, &value);) {
        const floe_vended_entry *old = value;
        g_hash_table_iter_replace(&iter, accept_offer(vended, old->owner, prefix, old->vended));
    }
}

void floe_vended_credentials_put(floe_vended_credentials *vended, const char *owner,
                                 GHashTable *offers)
{
    g_autofree char **prefixes = (char **)g_hash_table_get_keys_as_array(offers, NULL);
    struct owner record = {.prefixes = g_strdupv(prefixes)};
    FLOE_LOCK(&vended->lock);
    withdraw(vended, owner);
    for (char **prefix = prefixes; *prefix; prefix++)
        g_hash_table_insert(
            vended->by_prefix, g_strdup(*prefix),
            accept_offer(vended, owner, *prefix, g_hash_table_lookup(offers, *prefix)));
    g_hash_table_insert(vended->owners, g_strdup(owner), g_memdup2(&record, sizeof record));
}

static bool is_rejected(floe_vended_credentials *vended, const char *name)
{
    const struct owner *owner = g_hash_table_lookup(vended->owners, name);
    return owner && owner->is_rejected;
}

bool floe_vended_credentials_are_rejected(floe_vended_credentials *vended, const char *owner)
{
    FLOE_LOCK(&vended->lock);
    return is_rejected(vended, owner);
}

void floe_vended_credentials_release(floe_vended_credentials *vended, const char *owner)
{
    FLOE_LOCK(&vended->lock);
    struct owner *record = g_hash_table_lookup(vended->owners, owner);
    if (record)
        record->is_rejected = false;
}

void floe_vended_credentials_retire(floe_vended_credentials *vended, const char *owner)
{
    FLOE_LOCK(&vended->lock);
    g_hash_table_remove(vended->owners, owner);
}

static floe_vended_entry *longest_match(floe_vended_credentials *vended, const char *uri)
{
    if (g_hash_table_size(vended->by_prefix) == 0)
        return NULL;
    g_autofree char *prefix = g_strdup(uri);
    for (size_t length = strlen(uri); length > 0; prefix[--length] = '\0') {
        floe_vended_entry *vended_entry = g_hash_table_lookup(vended->by_prefix, prefix);
        if (vended_entry)
            return vended_entry;
    }
    return NULL;
}

/* Credentials and an endpoint of the user's own leave nothing to wait for. */
static bool needs_catalog(const floe_vended_entry *own, bool is_late)
{
    if (floe_s3_settings_have_credentials(own->settings) && !own->config.is_aws)
        return false;
    return !is_late || !own->config.access_key.key_id;
}

floe_vended_entry *floe_vended_credentials_find(floe_vended_credentials *vended, const char *uri,
                                                const floe_vended_entry *rejected, bool is_late)
{
    FLOE_LOCK(&vended->lock);
    follow_settings(vended);
    floe_vended_entry *vended_entry = longest_match(vended, uri);
    if (!vended_entry && vended->are_expected && needs_catalog(vended->own, is_late))
        return NULL;
    if (vended_entry && vended_entry == rejected && !is_late &&
        is_rejected(vended, vended_entry->owner))
        return NULL;
    return floe_vended_entry_ref(vended_entry ? vended_entry : vended->own);
}

bool floe_vended_credentials_reject(floe_vended_credentials *vended, const char *uri,
                                    const floe_vended_entry *vended_entry)
{
    if (!vended_entry->has_vended_credentials)
        return false;
    FLOE_LOCK(&vended->lock);
    if (longest_match(vended, uri) != vended_entry)
        return true;
    struct owner *owner = g_hash_table_lookup(vended->owners, vended_entry->owner);
    if (owner)
        owner->is_rejected = true;
    return owner;
}

const GError *floe_vended_credentials_error(const floe_vended_credentials *vended)
{
    return vended->error;
}
