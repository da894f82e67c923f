/* The metrics of a push. Thread-safe, and a note to NULL does nothing. */
#pragma once

#include "src/push/target/target.h"

typedef struct floe_push_figures floe_push_figures;

/* `address` is that of --metrics. Borrows `couriers`, which is not empty. */
floe_push_figures *floe_push_figures_serve(const GPtrArray *couriers, const char *address,
                                           GError **error);
void floe_push_figures_free(floe_push_figures *figures);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_push_figures, floe_push_figures_free)

void floe_push_figures_note_poll(floe_push_figures *figures, bool has_failed);

/* The origin has a version of the table at `path` that no delivery has taken on. */
void floe_push_figures_note_commit(floe_push_figures *figures, const floe_courier *courier,
                                   const char *path);

/* A delivery takes on all commits so far, and later ends. */
void floe_push_figures_note_start(floe_push_figures *figures, const floe_courier *courier,
                                  const char *path);
void floe_push_figures_note_end(floe_push_figures *figures, const floe_courier *courier,
                                const char *path, bool has_failed);

/* The origin no longer has the table, so it neither lags nor fails. */
void floe_push_figures_forget(floe_push_figures *figures, const floe_courier *courier,
                              const char *path);
