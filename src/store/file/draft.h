/* A local file that is being written, and has no name until it is whole and durable.
 *
 * It is unnamed (O_TMPFILE) where the file system allows, so a crash leaves nothing. Elsewhere,
 * and for the moment that a replacement takes, it lies in a hidden folder beside its place. */
#pragma once

#include "src/store/drafts.h"
#include "src/store/sink.h"

typedef struct floe_draft {
    char *path;
    char *temporary; /* NULL while it has no name */
    int fd;
} floe_draft;

/* Makes the folders above `path` as well. */
floe_draft *floe_draft_new(const char *path, GError **error);

/* Discards the file, unless it was published. */
void floe_draft_free(floe_draft *draft);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_draft, floe_draft_free)

/* Many threads may write at once. */
bool floe_draft_write(floe_draft *draft, uint64_t offset, struct floe_span bytes, GError **error);

/* Syncs the file and names it. The name is durable once the caller has synced the folders. */
bool floe_draft_publish(floe_draft *draft, enum floe_put_mode mode, GError **error);

/* Removes every draft of `path` that has a name. */
bool floe_draft_clear_all(const char *path, GError **error);
