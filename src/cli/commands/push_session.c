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
    floe_sender *sender = data;
    sender->is_interrupted = true;
    for (guint i = 0; i < sender->couriers->len; i++) {
        floe_courier *courier = sender->couriers->pdata[i];
        floe_stores_cancel(courier->stores);
        if (courier->registry)
            floe_registry_interrupt(courier->registry);
    }
    sender->config.origin->interrupt(sender->config.origin);
}

static void set_limits(void *data, const floe_options *fresh)
{
    floe_sender *sender = data;
    sender->config.bwlimit = fresh->bwlimit;
}

static bool open_couriers(floe_sender *sender, GError **error)
{
    for (guint i = 0; i < sender->destinations->len; i++) {
        const struct floe_destination *destination = sender->destinations->pdata[i];
        floe_courier *courier = floe_sender_check_apart(sender, destination, error)
                                    ? floe_courier_new(&sender->config, destination, error)
                                    : NULL;
        if (!courier)
            return false;
        g_ptr_array_add(sender->couriers, courier);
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

static bool check_catalogs(const floe_sender *sender, const char *source, GError **error)
{
    for (guint i = 0; i < sender->destinations->len; i++) {
        const char *catalog = ((struct floe_destination *)sender->destinations->pdata[i])->catalog;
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

enum floe_exit floe_sender_open(floe_sender *sender, const floe_options *options)
{
    g_autoptr(GError) error = NULL;
    if (!check_usage(options, &error) ||
        !(sender->destinations = floe_options_destinations(options, &error)) ||
        !check_catalogs(sender, options->operands->pdata[0], &error)) {
        floe_log("%s", error->message);
        return FLOE_EXIT_USAGE;
    }
    mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
    sender->config = (struct floe_push_config){.target_count = sender->destinations->len,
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
    sender->couriers = g_ptr_array_new_with_free_func((GDestroyNotify)floe_courier_free);
    sender->config.couriers = sender->couriers;
    if (!floe_sender_open_source(sender, options, &error) || !open_couriers(sender, &error))
        return floe_command_fail(error);
    /* A config file may give it to every push, so it is no error. */
    if (options->audit && !floe_sender_mirrors(sender))
        floe_log_at(FLOE_LOG_WARNING, "--audit logs only a Nessie mirror's commits; a push of "
                                      "tables tells of each with --json");
    if (options->follow)
        sender->signals = floe_signals_watch_daemon(
            interrupt, sender,
            floe_reload_new(FLOE_PUSH, options, sender->destinations, set_limits, sender));
    else
        sender->signals = floe_signals_watch(interrupt, sender);
    return FLOE_EXIT_DONE;
}

void floe_sender_clear(floe_sender *sender)
{
    g_clear_pointer(&sender->signals, floe_signals_free);
    g_clear_pointer(&sender->couriers, g_ptr_array_unref);
    if (sender->config.origin)
        sender->config.origin->free(sender->config.origin);
    g_clear_pointer(&sender->destinations, g_ptr_array_unref);
    json_decref(sender->replica);
    g_free(sender->fallback);
    floe_setup_clear(&sender->setup);
}
