/* The commands that work on an open replica. A command runs in whichever process
 * owns the cache, so requests and answers are JSON.
 *
 *   request  {"command": NAME, "path": PATH IN THE REPLICA, ...its options}
 *   answer   {"errors": [LINE...], "warnings": [LINE...], ...its result} */
#pragma once

#include "base/json.h"
#include "src/replica/replica.h"

struct floe_client {
    /* Takes a progress report, several times a second. False if nobody is listening. */
    bool (*progress)(void *data, const json_t *report);
    void *data;
};

/* Blocks until the command is done. */
json_t *floe_service_run(floe_replica *replica, const json_t *request,
                         const struct floe_client *client);

/* For commands: adds a line to the answer's "errors" or "warnings". */
void floe_answer_add(json_t *answer, const char *list, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* The commands, a file each. */
void floe_serve_status(floe_replica *replica, const json_t *request,
                       const struct floe_client *client, json_t *answer);
void floe_serve_prefetch(floe_replica *replica, const json_t *request,
                         const struct floe_client *client, json_t *answer);

/* What requests have in common. */
const char *floe_request_path(const json_t *request);
enum floe_history floe_request_history(const floe_replica *replica, const json_t *request);

void floe_tally_to_json(const struct floe_tally *tally, json_t *object);
