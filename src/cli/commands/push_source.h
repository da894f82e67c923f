/* A push's SOURCE: a path in a mount, a cache's folder, a primary's address with a --cache that
 * holds its replica, or else the primary itself. */
#pragma once

#include "src/cli/commands/push_session.h"

/* Sets the source, the filter and all else that the config takes from it. Makes no request of a
 * primary, and no cache. */
bool floe_push_session_open_source(floe_push_session *session, const floe_options *options,
                                   GError **error);

/* Fails if the target lies in or around anything that the push reads. */
bool floe_push_session_check_disjoint(const floe_push_session *session,
                                      const struct floe_destination *destination, GError **error);
