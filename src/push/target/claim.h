/* Whose a folder of a target is. The first push writes that down, by a create-only write,
 * with all that fixes the bytes of the table's rewritten files there. */
#pragma once

#include "src/push/target/journal.h"

#define FLOE_CLAIM_FILE FLOE_JOURNAL_FOLDER "/claim"

typedef struct floe_folder_claim {
    char *uuid;      /* "" for a table that has none */
    char *location;  /* the folder, as its metadata spells it */
    char **prefixes; /* the path map */
    int64_t format;  /* of the journal */
} floe_folder_claim;

void floe_folder_claim_clear(floe_folder_claim *claim);

/* Reads the claim to the folder at `path`, or makes it; a dry run only thinks one up.
 * A listing has shown whether it `is_empty`, and any `stranger`, a metadata file below it.
 * Fails with EEXIST if the folder is not for this table. */
bool floe_folder_claim_take(floe_folder_claim *claim, floe_target *target, const char *path,
                            const floe_source_version *version, bool is_empty, const char *stranger,
                            GError **error);

/* Fails likewise unless the version is of the table that was claimed for. */
bool floe_folder_claim_check(const floe_folder_claim *claim, const char *folder,
                             const floe_source_version *version, GError **error);

/* Raises the claim to today's format, which an older floefs refuses. One write does it, and
 * everything that an older format wrote keeps its meaning. */
bool floe_folder_claim_upgrade(floe_folder_claim *claim, floe_target *target, const char *folder,
                               GError **error);
