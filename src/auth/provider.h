/* Keys that are kept fresh. Nothing is fetched until someone first asks. From then on
 * a thread renews them halfway to their expiry, when a server rejects them, and when
 * settings are replaced. Keys
 * whose renewal fails serve until they expire. Thread-safe; only _free blocks. */
#pragma once

#include "src/auth/credentials.h"
#include "src/base/error.h"

#include <stdatomic.h>

typedef struct floe_lease floe_lease;

struct floe_key_source {
    /* Runs on the lease's thread. It may block, but not for long once `*stopping`. */
    floe_keys *(*fetch)(struct floe_key_source *source, const atomic_bool *stopping,
                        GError **error);
    void (*free)(struct floe_key_source *source);
};

/* Takes `source`. */
floe_lease *floe_lease_new(struct floe_key_source *source);
void floe_lease_free(floe_lease *lease);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_lease, floe_lease_free)

/* The keys to use in place of `rejected`, which may be NULL. NULL with no error means
 * that they are being fetched: ask again soon. The code is EHOSTDOWN if the source is failing
 * for now, and else EACCES, so that a missing token file is never taken for a missing object. */
floe_keys *floe_lease_take(floe_lease *lease, const floe_keys *rejected, GError **error);

/* Asks for a renewal, unless `keys` have been replaced already. */
void floe_lease_reject(floe_lease *lease, const floe_keys *keys);
