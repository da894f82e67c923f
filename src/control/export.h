/* The commands by which a push reads a replica: the owner's side. What is exported is always the
 * primary's own file, whole and checked, and never a rewrite.
 *
 * Names that need not be UTF-8 are percent-encoded, and marked % here. */
#pragma once

#include "src/control/service.h"

/* Answers "source", its "servers", "mountpoint", "history", "has_ref_folders", and whether
 * the replica "is_online", that is, may ask its primary. */
void floe_serve_describe(floe_replica *replica, const json_t *request,
                         const struct floe_client *client, json_t *answer);

/* Polls the primary. Progress has an "activity" that changes for as long as anything happens, a
 * count of "retries", and the "error" of the poll before. Answers why it failed as "failure", or
 * why it may have missed tables as "gap". */
void floe_serve_catch_up(floe_replica *replica, const json_t *request,
                         const struct floe_client *client, json_t *answer);

/* Answers the "tables" at the request's path, each with its "path"% below that, and either
 * "table", "version", "uri" and "group" or an "error". A table that has lost the request's
 * "snapshot" is listed at the last version that has it. If the request "takes_dropped", a
 * path with nothing else has its dropped tables. Also "name", if the path is one table's. */
void floe_serve_list(floe_replica *replica, const json_t *request, const struct floe_client *client,
                     json_t *answer);

/* Exports the "file"% that a "table" records, or without one the metadata file of a "version",
 * with its "overrides", "at" and "prefixes". Asks the primary only if the request "fetches".
 * Of several files with one path, it exports the one with the request's "added_by" and "size".
 * A failure says whether the owner "is_stopping". */
void floe_serve_export(floe_replica *replica, const json_t *request,
                       const struct floe_client *client, json_t *answer);

/* For a "table" whose "version" cannot be exported whole, answers the "advice" of what can, with
 * the request's "include" as the glob that chooses the table. */
void floe_serve_advise(floe_replica *replica, const json_t *request,
                       const struct floe_client *client, json_t *answer);

/* An inode in a request or an answer; 0 if it is absent. */
static inline uint64_t floe_json_inode(const json_t *object, const char *key)
{
    return (uint64_t)floe_json_integer(object, key, 0);
}

/* Answers the "files" of floe_store_sample for the request's "folder"%, with the replica's own
 * credentials; or why it cannot, as "failure" and its "errno". */
void floe_serve_sample(floe_replica *replica, const json_t *request,
                       const struct floe_client *client, json_t *answer);
