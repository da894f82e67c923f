/* A replica's metrics. A scrape never asks the primary. It spends a fixed time on counting
 * files, and the tables that it does not get to have their previous count. */
#pragma once

#include "src/replica/replica.h"

typedef struct floe_figures floe_figures;

/* `address` is that of --metrics. */
floe_figures *floe_figures_serve(floe_replica *replica, const char *address, GError **error);
void floe_figures_free(floe_figures *figures);
