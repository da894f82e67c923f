/* The end of an intent: what it led to is recorded, and then it is withdrawn. */
#pragma once

#include "src/push/target/table.h"

/* Records what has been written, and withdraws this depot's own intents. */
bool floe_settle_own(floe_depot *depot, GError **error);

/* The same, once a metadata file that reaches all that was shipped is in place. It also clears
 * up after the pushes that had not ended when the depot was opened. Their uploads fail if they
 * are still alive, and then find their files in place. */
bool floe_settle_all(floe_depot *depot, GError **error);
