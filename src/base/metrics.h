/* Answers GET /metrics, with libmicrohttpd on a thread of its own. It knows no metric:
 * its owner writes them, with exposition.h. */
#pragma once

#include "src/base/error.h"

typedef struct floe_metrics floe_metrics;

/* Runs for each scrape, one at a time. */
typedef void floe_scrape_fn(void *data, GString *out);

/* An address is PORT or :PORT, which mean loopback, or HOST:PORT or [IPV6]:PORT. */
bool floe_metrics_check_address(const char *address, GError **error);

/* Starts a thread, so fork first. */
floe_metrics *floe_metrics_listen(const char *address, floe_scrape_fn *scrape, void *data,
                                  GError **error);

/* Waits for the scrape that is running. */
void floe_metrics_free(floe_metrics *metrics);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_metrics, floe_metrics_free)
