/* A busy table writes its whole history into every metadata file, and those that it
 * supersedes stay for a while. This keeps them compressed, and drops their rewrites,
 * which come out the same when they are next asked for. */
#pragma once

#include "src/replica/fetch/loader.h"

#include <stdatomic.h>

/* Packs the versions that were superseded before `cutoff_ms`. Blocks. What that
 * frees is noted as garbage, for the next sweep. */
bool floe_pack_versions(floe_loader *loader, int64_t cutoff_ms, char *const *roots,
                        const atomic_bool *stopping, GError **error);
