/* Keeps a follower from spending its time on a reference that is stuck, as on a file that is gone.
 * After such a failure the reference is left alone for ten times as long as the attempt took, or
 * until the source moves it. */
#pragma once

#include "src/catalog/nessie/store.h"

typedef GHashTable floe_backoffs;

floe_backoffs *floe_backoffs_new(void);

/* Fails as the last attempt did, if the reference is still being left alone. */
bool floe_backoffs_check(floe_backoffs *backoffs, const struct floe_nessie_ref *ref,
                         GError **error);

/* `failure` is NULL after a success. */
void floe_backoffs_note(floe_backoffs *backoffs, const struct floe_nessie_ref *ref,
                        int64_t started_ms, const GError *failure);
