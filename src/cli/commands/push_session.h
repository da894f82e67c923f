/* What push, plan and apply start from: SOURCE as an origin, and a courier for each TARGET. */
#pragma once

#include "src/cli/setup.h"
#include "src/cli/signals.h"
#include "src/push/target/target.h"

typedef struct floe_sender {
    floe_setup setup;
    json_t *replica; /* what floe_serve_describe says of the origin; NULL for a primary */
    char *fallback;  /* the config's */
    struct floe_push_config config;
    GPtrArray *destinations;
    GPtrArray *couriers;
    floe_signals *signals;
    atomic_bool is_interrupted;
} floe_sender;

/* `sender` starts zeroed, and must not move. Until it is cleared, a stop signal makes all
 * requests fail. Reports its own errors. */
enum floe_exit floe_sender_open(floe_sender *sender, const floe_options *options);
void floe_sender_clear(floe_sender *sender);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(floe_sender, floe_sender_clear)
