/* A bucket and a key, and the way to them: endpoint, region and credentials, chosen afresh as
 * each call starts. Private to the S3 store, and for the transfer engine's thread. */
#pragma once

#include "src/auth/provider.h"
#include "src/http/http.h"
#include "src/store/vended.h"

#include <pthread.h>

/* What all targets share. */
struct floe_s3_access {
    floe_vended_credentials *vended;
    floe_credential_provider *provider; /* for a vended entry that has no credentials */
    pthread_mutex_t lock;               /* guards `regions` */
    GHashTable *regions;                /* "ENDPOINT/BUCKET" -> the region that S3 has pointed to */
};

struct floe_s3_location {
    struct floe_s3_access *access;
    const char *uri;
    char *bucket;
    const char *key;
    bool is_written; /* which takes more rights than reading */

    /* Chosen as a call starts: */
    floe_vended_entry *vended_entry;
    floe_credentials *credentials; /* NULL if the vended entry's own serve */
    char *region;
    char *endpoint;
    GError *error; /* instead of the last three */

    /* Each of these earns one more call: */
    floe_vended_entry *rejected_entry;
    floe_credentials *rejected_credentials;
    bool was_redirected;
    bool goes_again; /* the call failed in a way that the next may mend */
};

/* What follows the bucket in `uri`. */
const char *floe_s3_key_of(const char *uri);

/* Borrows `uri`. */
struct floe_s3_location floe_s3_location_of(struct floe_s3_access *access, const char *uri);
void floe_s3_location_clear(struct floe_s3_location *location);

/* The `route` of a call whose data starts with its location. */
const char *floe_s3_location_route(void *data, bool is_late);

/* Adds the URL and the signature to a request that is otherwise described. */
void floe_s3_location_address(const struct floe_s3_location *location, const char *key,
                              const char *query, struct floe_http_request *request);

/* Explains an answer that is no success, and sets `goes_again` if new credentials or another
 * region may mend it. A Location is never followed. Returns false. */
bool floe_s3_location_refused(struct floe_s3_location *location,
                              const struct floe_http_response *response, GError **error);

/* Takes `goes_again`, as a call ends. */
bool floe_s3_location_goes_again(struct floe_s3_location *location);
