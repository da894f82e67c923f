/* The commands that work on an open replica. A command runs in whichever process
 * owns the cache, so requests and answers are JSON.
 *
 *   request  {"command": NAME, "path": PATH IN THE REPLICA, ...its options}
 *   answer   {"errors": [LINE...], "warnings": [LINE...], ...its result}
 *
 * An answer's "fd" is a file descriptor, which whoever has the answer must close. */
#pragma once

#include "src/base/json.h"
#include "src/replica/replica.h"

#define FLOE_PROGRESS_EVERY_MS 200

struct floe_client {
    /* Takes a progress report, several times a second. False if nobody is listening. */
    bool (*progress)(void *data, const json_t *report);
    void *data;
};

/* Spaces out the reports of a command that could make one at every step. */
struct floe_reporter {
    const struct floe_client *client;
    int64_t due_ms;
    bool is_unheard;
};

bool floe_reporter_is_due(const struct floe_reporter *reporter);
/* Takes `report`. */
void floe_reporter_send(struct floe_reporter *reporter, json_t *report);

/* Blocks until the command is done. */
json_t *floe_service_run(floe_replica *replica, const json_t *request,
                         const struct floe_client *client);

/* For commands: adds a line to the answer's "errors" or "warnings". */
void floe_answer_add(json_t *answer, const char *list, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* The commands. An estimate is the dry run of a prefetch. */
void floe_serve_status(floe_replica *replica, const json_t *request,
                       const struct floe_client *client, json_t *answer);
void floe_serve_prefetch(floe_replica *replica, const json_t *request,
                         const struct floe_client *client, json_t *answer);
void floe_serve_estimate(floe_replica *replica, const json_t *request,
                         const struct floe_client *client, json_t *answer);
void floe_serve_wait(floe_replica *replica, const json_t *request, const struct floe_client *client,
                     json_t *answer);
void floe_serve_verify(floe_replica *replica, const json_t *request,
                       const struct floe_client *client, json_t *answer);
void floe_serve_gc(floe_replica *replica, const json_t *request, const struct floe_client *client,
                   json_t *answer);

/* What requests have in common. */
const char *floe_request_path(const json_t *request);
enum floe_history floe_request_history(const json_t *request);

/* The tables at the request's path; NULL, with an error in the answer, if it has none. */
GPtrArray *floe_request_tables(floe_replica *replica, const json_t *request, json_t *answer);

/* What to say of a hold on tables at the request's path, or with NULL anywhere; NULL if none is on.
 */
char *floe_request_hold(floe_replica *replica, const json_t *request);

/* Names what is wanted at the request's path and is in no list of tables: an --include that matches
 * nothing, or a table that was dropped, is in the catalog again, and cannot be loaded. Else NULL.
 */
char *floe_request_unmatched(floe_replica *replica, const json_t *request);

/* --accept-drops at the request's path. Answers how many tables were held as "accepted". */
bool floe_request_accept_drops(floe_replica *replica, const json_t *request, json_t *answer);

void floe_tally_to_json(const struct floe_tally *tally, json_t *object);

/* A progress report: the tallies of the tables' candidates, added up. */
json_t *floe_tables_sum_up(floe_replica *replica, const GPtrArray *tables, enum floe_history asked);
