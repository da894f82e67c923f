#include "src/cli/commands/push_source.h"

#include "src/base/fd.h"
#include "src/base/text.h"
#include "src/cli/call.h"
#include "src/control/control.h"
#include "src/control/replica_source.h"
#include "src/push/primary.h"

static void open_primary(floe_sender *sender, const floe_options *options)
{
    const floe_setup *setup = &sender->setup;
    const struct floe_replica_config *source = &setup->config;
    sender->config.origin = floe_primary_new(&source->catalog, source->remaps, source->remap_count);
    sender->fallback = floe_cache_exists(setup->cache_folder)
                           ? g_strdup_printf("; to push its replica instead, give %s as SOURCE",
                                             setup->cache_folder)
                           : floe_setup_hint(options, setup);
    sender->config.fallback = sender->fallback;
}

/* The push's own --at and --history say what is pushed, and must not change the replica. */
static bool open_replica(floe_sender *sender, const floe_options *options, const char *path,
                         enum floe_takeover takeover, GError **error)
{
    struct floe_replica_config config = sender->setup.config;
    config.catalog.at = floe_point_parse(NULL);
    config.history = FLOE_HISTORY_UNSET;
    config.is_dry_run = true;

    struct floe_borrowing borrowing = {
        .replica = config,
        .takeover = options->follow ? FLOE_TAKEOVER_NEVER : takeover,
        .names_source = takeover == FLOE_TAKEOVER_ONLINE,
        .path = path,
        .at = sender->setup.config.catalog.at,
        .catches_up = !options->follow,
        .takes_dropped = !options->follow,
        .accepts_drops = options->accepts_drops,
        .patience_ms = options->has_timeout ? options->timeout_ms : 0,
    };
    sender->config.origin = floe_borrower_new(&borrowing, &sender->replica, error);
    if (!sender->config.origin)
        return false;
    if (sender->config.history == FLOE_HISTORY_UNSET)
        sender->config.history = floe_history_parse(floe_json_string(sender->replica, "history"));
    sender->config.filter.has_ref_folders =
        !*path && json_is_true(json_object_get(sender->replica, "has_ref_folders"));
    return true;
}

static void use_cache(floe_setup *setup, const char *folder)
{
    floe_text_set(&setup->cache_folder, folder);
    setup->config.cache_folder = setup->cache_folder;
}

static bool is_owned(const char *cache_folder)
{
    g_auto(floe_fd) connection = floe_control_connect(cache_folder, NULL);
    return connection >= 0;
}

static bool open_cache(floe_sender *sender, const floe_options *options, GError **error)
{
    const char *folder = sender->setup.source;
    if (options->follow && !is_owned(folder))
        return floe_fail(error, EINVAL,
                         "nothing keeps the cache %s current; mount it, or leave out --follow",
                         folder);
    use_cache(&sender->setup, folder);
    return open_replica(sender, options, "", FLOE_TAKEOVER_OFFLINE, error);
}

/* A mirror needs the catalog's commits. And a push that follows never takes a cache, which
 * would keep its mount from starting. */
static bool reads_own_cache(const floe_sender *sender, const floe_options *options)
{
    for (guint i = 0; i < sender->destinations->len; i++) {
        const char *catalog = ((struct floe_destination *)sender->destinations->pdata[i])->catalog;
        if (catalog && floe_source_kind(catalog) == FLOE_SOURCE_NESSIE)
            return false;
    }
    const char *folder = sender->setup.cache_folder;
    return options->cache && floe_cache_exists(folder) && (!options->follow || is_owned(folder));
}

bool floe_sender_open_source(floe_sender *sender, const floe_options *options, GError **error)
{
    floe_setup *setup = &sender->setup;
    floe_options_apply(options, options->operands->pdata[0], setup);
    sender->config.filter = setup->config.catalog.filter;
    bool is_local = setup->source[0] == '/';
    g_autofree char *cache_folder = NULL, *inside = NULL;
    if (is_local &&
        !floe_mount_find(setup->source, options->timeout_ms, &cache_folder, &inside, error)) {
        if ((*error)->code == ETIMEDOUT)
            return false;
        g_autofree char *cause = (*error)->message;
        (*error)->message = g_strconcat(cause, ", or give its cache's folder as SOURCE", NULL);
        return false;
    }
    if (inside) {
        use_cache(setup, cache_folder);
        return open_replica(sender, options, inside, FLOE_TAKEOVER_NEVER, error);
    }
    if (is_local && floe_cache_exists(setup->source))
        return open_cache(sender, options, error);
    if (reads_own_cache(sender, options))
        return open_replica(sender, options, "", FLOE_TAKEOVER_ONLINE, error);
    open_primary(sender, options);
    return true;
}

/* `folder` is a local one, or NULL. */
static bool check_outside(const struct floe_destination *destination, const char *what,
                          const char *folder, GError **error)
{
    return !folder || !floe_destination_overlaps(destination, destination->uri, "", folder) ||
           floe_fail(error, EINVAL, "%s overlaps the %s %s; choose another target",
                     destination->uri, what, folder);
}

/* A replica that saw its primary half restored would take the other tables for dropped. */
static bool check_unfollowed(const floe_sender *sender, const struct floe_destination *destination,
                             GError **error)
{
    g_autofree char *scope = floe_source_scope(floe_json_string(sender->replica, "source"));
    const char *servers = floe_json_string(sender->replica, "servers");
    bool is_followed =
        scope && json_is_true(json_object_get(sender->replica, "is_online")) &&
        floe_destination_overlaps(destination, destination->uri, servers ? servers : "", scope);
    return !is_followed ||
           floe_fail(error, EINVAL,
                     "%s overlaps the primary %s, which the replica follows; to restore it in "
                     "place, unmount, and give %s as SOURCE",
                     destination->uri, scope, sender->setup.cache_folder);
}

bool floe_sender_check_apart(const floe_sender *sender, const struct floe_destination *destination,
                             GError **error)
{
    const struct floe_origin *origin = sender->config.origin;
    if (!sender->replica)
        return floe_origin_check_apart(origin, origin->scope, destination, destination->uri, error);
    return check_outside(destination, "mount", floe_json_string(sender->replica, "mountpoint"),
                         error) &&
           check_outside(destination, "cache", sender->setup.cache_folder, error) &&
           check_unfollowed(sender, destination, error);
}
