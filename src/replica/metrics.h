/* A replica's metrics. A scrape never asks the primary. It spends a fixed time on counting
 * files, and the tables that it does not get to have their previous count. */
#pragma once

#include "src/replica/replica.h"

typedef struct floe_replica_metrics floe_replica_metrics;

/* `address` is that of --metrics. */
floe_replica_metrics *floe_replica_metrics_serve(floe_replica *replica, const char *address,
                                                 GError **error);
void floe_replica_metrics_free(floe_replica_metrics *metrics);
