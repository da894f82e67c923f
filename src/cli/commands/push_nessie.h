/* `floefs push` into a Nessie catalog. */
#pragma once

#include "src/cli/commands/push_session.h"

/* Whether any of the session's targets is to be registered in one. */
bool floe_push_session_mirrors(const floe_push_session *session);

/* Runs the mirror once or under --follow, keeps --audit, and reports as `push` does. `heads` is
 * as for floe_mirror_run. */
enum floe_exit floe_push_session_mirror(floe_push_session *session, const floe_options *options,
                                        const json_t *heads);

/* The file of --audit. Without that option, or in a dry run, it takes lines and keeps none. */
typedef struct floe_audit floe_audit;

floe_audit *floe_audit_open(const floe_options *options, GError **error);
void floe_audit_free(floe_audit *audit);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_audit, floe_audit_free)

/* A floe_audit_fn. Processes may share the file. */
bool floe_audit_append(void *audit, const json_t *line, GError **error);
