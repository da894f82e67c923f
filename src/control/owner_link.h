/* A borrower's line to whichever process owns a cache. If none does, or that one ends, this
 * process may take the cache and serve itself. Thread-safe. */
#pragma once

#include "src/control/service.h"

typedef struct floe_cache_line floe_cache_line;

enum floe_takeover {
    FLOE_TAKEOVER_NEVER,
    /* As the replica of the source that the config names, which may then be asked. */
    FLOE_TAKEOVER_ONLINE,
    /* As the replica of whatever it holds. Nothing tells where that source is now, nor with
     * which settings it was followed, so it is never asked. */
    FLOE_TAKEOVER_OFFLINE,
};

/* What `config` points to must outlive the line. Without a takeover, only its cache and its
 * timeout matter. */
floe_cache_line *floe_cache_line_new(const struct floe_replica_config *config,
                                     enum floe_takeover takeover);
void floe_cache_line_free(floe_cache_line *line);

/* Returns an answer without errors. If the owner refuses the request, that is EIO; if it is
 * silent for the config's timeout, ETIMEDOUT. `client` is optional. */
json_t *floe_cache_line_call(floe_cache_line *line, const json_t *request,
                             const struct floe_client *client, GError **error);

/* Renews credentials, if this process is the owner. */
void floe_cache_line_refresh(floe_cache_line *line);

/* Makes every call, now or later, fail with ECANCELED. */
void floe_cache_line_interrupt(floe_cache_line *line);
