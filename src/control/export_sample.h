/* The command by which a push learns whether its target is the replica's primary. */
#pragma once

#include "src/control/service.h"

/* Answers the "files" of floe_store_sample for the request's "folder"%, with the replica's own
 * credentials; or why it cannot, as "failure" and its "errno". */
void floe_serve_sample(floe_replica *replica, const json_t *request,
                       const struct floe_client *client, json_t *answer);
