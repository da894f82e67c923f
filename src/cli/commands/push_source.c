#include "src/cli/commands/push_source.h"

#include "src/base/fd.h"
#include "src/base/text.h"
#include "src/cli/call.h"
#include "src/control/control.h"
#include "src/control/replica_source.h"
#include "src/push/primary.h"

static void open_primary(floe_push_session *session, const floe_options *options)
{
    const floe_setup *setup = &session->setup;
    const struct floe_replica_config *source = &setup->config;
    session->config.source =
        floe_primary_new(&source->catalog, source->remaps, source->remap_count);
    session->fallback = floe_cache_exists(setup->cache_folder)
                            ? g_strdup_printf("; to push its replica instead, give %s as SOURCE",
                                              setup->cache_folder)
                            : floe_setup_hint(options, setup);
    session->config.fallback = session->fallback;
}

/* The push's own --at and --history say what is pushed, and must not change the replica. */
static bool open_replica(floe_push_session *session, const floe_options *options, const char *path,
                         enum floe_takeover takeover, GError **error)
{
    struct floe_replica_config config = session->setup.config;
    config.catalog.at = floe_point_parse(NULL);
    config.history = FLOE_HISTORY_UNSET;
    config.is_dry_run = true;

    struct floe_replica_source_config source_config = {
        .replica = config,
        .takeover = options->follow ? FLOE_TAKEOVER_NEVER : takeover,
        .names_source = takeover == FLOE_TAKEOVER_ONLINE,
        .path = path,
        .at = session->setup.config.catalog.at,
        .catches_up = !options->follow,
        .takes_dropped = !options->follow,
        .accepts_drops = options->accepts_drops,
        .timeout_ms = options->has_timeout ? options->timeout_ms : 0,
    };
    session->config.source = floe_replica_source_new(&source_config, &session->replica, error);
    if (!session->config.source)
        return false;
    if (session->config.history == FLOE_HISTORY_UNSET)
        session->config.history = floe_history_parse(floe_json_string(session->replica, "history"));
    session->config.filter.has_ref_folders =
        !*path && json_is_true(json_object_get(session->replica, "has_ref_folders"));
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

static bool open_cache(floe_push_session *session, const floe_options *options, GError **error)
{
    const char *folder = session->setup.source;
    if (options->follow && !is_owned(folder))
        return floe_fail(error, EINVAL,
                         "nothing keeps the cache %s current; mount it, or leave out --follow",
                         folder);
    use_cache(&session->setup, folder);
    return open_replica(session, options, "", FLOE_TAKEOVER_OFFLINE, error);
}

/* A mirror needs the catalog's commits. And a push that follows never takes a cache, which
 * would keep its mount from starting. */
static bool reads_own_cache(const floe_push_session *session, const floe_options *options)
{
    for (guint i = 0; i < session->destinations->len; i++) {
        const char *catalog = ((struct floe_destination *)session->destinations->pdata[i])->catalog;
        if (catalog && floe_source_kind(catalog) == FLOE_SOURCE_NESSIE)
            return false;
    }
    const char *folder = session->setup.cache_folder;
    return options->cache && floe_cache_exists(folder) && (!options->follow || is_owned(folder));
}

bool floe_push_session_open_source(floe_push_session *session, const floe_options *options,
                                   GError **error)
{
    floe_setup *setup = &session->setup;
    floe_options_apply(options, options->operands->pdata[0], setup);
    session->config.filter = setup->config.catalog.filter;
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
        return open_replica(session, options, inside, FLOE_TAKEOVER_NEVER, error);
    }
    if (is_local && floe_cache_exists(setup->source))
        return open_cache(session, options, error);
    if (reads_own_cache(session, options))
        return open_replica(session, options, "", FLOE_TAKEOVER_ONLINE, error);
    open_primary(session, options);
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
static bool check_unfollowed(const floe_push_session *session,
                             const struct floe_destination *destination, GError **error)
{
    g_autofree char *scope = floe_source_scope(floe_json_string(session->replica, "source"));
    const char *servers = floe_json_string(session->replica, "servers");
    bool is_followed =
        scope && json_is_true(json_object_get(session->replica, "is_online")) &&
        floe_destination_overlaps(destination, destination->uri, servers ? servers : "", scope);
    return !is_followed ||
           floe_fail(error, EINVAL,
                     "%s overlaps the primary %s, which the replica follows; to restore it in "
                     "place, unmount, and give %s as SOURCE",
                     destination->uri, scope, session->setup.cache_folder);
}

bool floe_push_session_check_disjoint(const floe_push_session *session,
                                      const struct floe_destination *destination, GError **error)
{
    const struct floe_push_source *source = session->config.source;
    if (!session->replica)
        return floe_push_source_check_disjoint(source, source->scope, destination, destination->uri,
                                               error);
    return check_outside(destination, "mount", floe_json_string(session->replica, "mountpoint"),
                         error) &&
           check_outside(destination, "cache", session->setup.cache_folder, error) &&
           check_unfollowed(session, destination, error);
}
