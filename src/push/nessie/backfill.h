/* The audit lines that a run has left unwritten.
 *
 * A staging branch goes only after the lines of its last batch are written, and takes no commit
 * before. So if a reference leads to the tip of such a branch, only that batch may lack lines. */
#pragma once

#include "src/push/nessie/replay.h"

/* Gives the pass's audit the lines of that batch, if it has been shown, marked as "recovered". */
bool floe_backfill(const struct floe_pass *pass, const struct floe_nessie_ref *branch,
                   GError **error);
