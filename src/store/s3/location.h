/* A bucket and a key, and the way to them: endpoint, region and keys, chosen afresh as
 * each call starts. Private to the S3 store, and for the transfer engine's thread. */
#pragma once

#include "src/auth/provider.h"
#include "src/http/http.h"
#include "src/store/vended.h"

#include <pthread.h>

/* What all targets share. */
struct floe_s3_access {
    floe_grants *grants;
    floe_lease *lease;    /* for a grant that has no keys */
    pthread_mutex_t lock; /* guards `regions` */
    GHashTable *regions;  /* "ENDPOINT/BUCKET" -> the region that S3 has pointed to */
};

struct floe_s3_target {
    struct floe_s3_access *access;
    const char *uri;
    char *bucket;
    const char *key;
    bool is_written; /* which takes more rights than reading */

    /* Chosen as a call starts: */
    floe_grant *grant;
    floe_keys *keys; /* NULL if the grant's own serve */
    char *region;
    char *endpoint;
    GError *error; /* instead of the last three */

    /* Each of these earns one more call: */
    floe_grant *rejected_grant;
    floe_keys *rejected_keys;
    bool was_redirected;
    bool goes_again; /* the call failed in a way that the next may mend */
};

/* What follows the bucket in `uri`. */
const char *floe_s3_key_of(const char *uri);

/* Borrows `uri`. */
struct floe_s3_target floe_s3_target_of(struct floe_s3_access *access, const char *uri);
void floe_s3_target_clear(struct floe_s3_target *target);

/* The `route` of a call whose data starts with its target. */
const char *floe_s3_target_route(void *data, bool is_late);

/* Adds the URL and the signature to a request that is otherwise described. */
void floe_s3_target_address(const struct floe_s3_target *target, const char *key, const char *query,
                            struct floe_http_request *request);

/* Explains an answer that is no success, and sets `goes_again` if new keys or another
 * region may mend it. A Location is never followed. Returns false. */
bool floe_s3_target_refused(struct floe_s3_target *target,
                            const struct floe_http_response *response, GError **error);

/* Takes `goes_again`, as a call ends. */
bool floe_s3_target_goes_again(struct floe_s3_target *target);
