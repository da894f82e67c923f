#include "src/cli/commands/push_session.h"

#include "src/base/log.h"
#include "src/cli/commands/commands.h"
#include "src/cli/commands/push_nessie.h"
#include "src/cli/commands/push_source.h"
#include "src/cli/destinations.h"
#include "src/push/target/registry.h"

#include <malloc.h>

/* Buffers of this size go back to the system when freed. Left to itself, malloc raises the
 * threshold, and then each thread's arena keeps as much as it has ever held. */
#define MMAP_THRESHOLD_BYTES (256 << 10)

static void interrupt(void *data)
{
    floe_push_session *session = data;
    session->is_interrupted = true;
    for (guint i = 0; i < session->targets->len; i++) {
        floe_target *target = session->targets->pdata[i];
        floe_stores_cancel(target->stores);
        if (target->registry)
            floe_registry_interrupt(target->registry);
    }
    session->config.source->interrupt(session->config.source);
}

static void set_limits(void *data, const floe_options *fresh)
{
    floe_push_session *session = data;
    session->config.bwlimit = fresh->bwlimit;
}

static bool open_targets(floe_push_session *session, GError **error)
{
    for (guint i = 0; i < session->destinations->len; i++) {
        const struct floe_destination *destination = session->destinations->pdata[i];
        floe_target *target = floe_push_session_check_disjoint(session, destination, error)
                                  ? floe_target_new(&session->config, destination, error)
                                  : NULL;
        if (!target)
            return false;
        g_ptr_array_add(session->targets, target);
    }
    return true;
}

static bool check_usage(const floe_options *options, GError **error)
{
    if (options->follow && (options->at || options->dry_run))
        return floe_fail(error, EINVAL, "--follow does not go with %s",
                         options->at ? "--at" : "--dry-run");
    return true;
}

static bool check_catalogs(const floe_push_session *session, const char *source, GError **error)
{
    for (guint i = 0; i < session->destinations->len; i++) {
        const char *catalog = ((struct floe_destination *)session->destinations->pdata[i])->catalog;
        enum floe_source_kind kind = catalog ? floe_source_kind(catalog) : FLOE_SOURCE_REST;
        if (kind == FLOE_SOURCE_NESSIE && floe_source_kind(source) != FLOE_SOURCE_NESSIE)
            return floe_fail(error, EINVAL,
                             "--register nessie+… mirrors commits, and needs a nessie+… SOURCE; "
                             "to register these tables, give a rest+https://HOST/PATH");
        /* The value stays out of the message: it may hold a password. */
        if (kind != FLOE_SOURCE_REST && kind != FLOE_SOURCE_NESSIE)
            return floe_fail(error, EINVAL,
                             "--register takes an Iceberg REST catalog, as rest+https://HOST/PATH, "
                             "or for a Nessie SOURCE nessie+https://HOST/api/v2");
    }
    return true;
}

enum floe_exit floe_push_session_open(floe_push_session *session, const floe_options *options)
{
    g_autoptr(GError) error = NULL;
    if (!check_usage(options, &error) ||
        !(session->destinations = floe_options_destinations(options, &error)) ||
        !check_catalogs(session, options->operands->pdata[0], &error)) {
        floe_log("%s", error->message);
        return FLOE_EXIT_USAGE;
    }
    mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
    session->config = (struct floe_push_config){.target_count = session->destinations->len,
                                                .history = options->history,
                                                .is_pinned = options->at,
                                                .follows = options->follow,
                                                .outlasts_outages = options->follow,
                                                .is_dry_run = options->dry_run,
                                                .prunes = options->prune,
                                                .accepts_drops = options->accepts_drops,
                                                .has_retain = options->has_retain,
                                                .retain_ms = options->retain_ms,

                                                .interval_ms = options->interval_ms,
                                                .timeout_ms = options->timeout_ms,
                                                .bwlimit = options->bwlimit};
    session->targets = g_ptr_array_new_with_free_func((GDestroyNotify)floe_target_free);
    session->config.targets = session->targets;
    if (!floe_push_session_open_source(session, options, &error) || !open_targets(session, &error))
        return floe_command_fail(error);
    /* A config file may give it to every push, so it is no error. */
    if (options->audit && !floe_push_session_mirrors(session))
        floe_log_at(FLOE_LOG_WARNING, "--audit logs only a Nessie mirror's commits; a push of "
                                      "tables tells of each with --json");
    if (options->follow)
        session->signals = floe_signals_watch_daemon(
            interrupt, session,
            floe_reload_new(FLOE_PUSH, options, session->destinations, set_limits, session));
    else
        session->signals = floe_signals_watch(interrupt, session);
    return FLOE_EXIT_DONE;
}

void floe_push_session_clear(floe_push_session *session)
{
    g_clear_pointer(&session->signals, floe_signals_free);
    g_clear_pointer(&session->targets, g_ptr_array_unref);
    if (session->config.source)
        session->config.source->free(session->config.source);
    g_clear_pointer(&session->destinations, g_ptr_array_unref);
    json_decref(session->replica);
    g_free(session->fallback);
    floe_setup_clear(&session->setup);
}
