/* The end of an intent: what it led to is recorded, and then it is withdrawn. */
#pragma once

#include "src/push/target/table.h"

/* Records what has been written, and withdraws this target table's own intents. */
bool floe_intents_close_own(floe_target_table *table, GError **error);

/* The same, once a metadata file that reaches all that was copied is in place. It also clears
 * up after the pushes that had not ended when the target table was opened. Their uploads fail if
 * they are still alive, and then find their files in place. */
bool floe_intents_close_all(floe_target_table *table, GError **error);
