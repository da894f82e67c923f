/* One HTTP request to a catalog or a source of credentials, and its whole answer, carried by the
 * transfer engine. Any HTTP status counts as an answer, so none makes the server
 * count as down. */
#pragma once

#include "src/base/thread.h"
#include "src/http/http.h"
#include "src/http/sigv4.h"

#include <stdatomic.h>

/* Where finished requests wait for the thread that started them. */
struct floe_inbox {
    pthread_mutex_t lock; /* guards `arrived` */
    pthread_cond_t filled;
    GQueue arrived;
};

#define FLOE_INBOX_INIT                                                                            \
    ((struct floe_inbox){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, G_QUEUE_INIT})

/* It owns `url`, `headers` and the outcome. */
typedef struct floe_buffered_request {
    const char *server; /* its name in messages */
    const char *cure;   /* advice for when it cannot be reached */
    const char *ca_file;
    const char *ca_cure; /* advice for a certificate that does not verify */
    bool is_direct;      /* ignores the proxy variables */
    const char *method;  /* optional: in place of GET, or of POST for a body */
    char *url;
    GPtrArray *headers;
    const char *body;
    void *data;
    struct floe_inbox *inbox;

    /* Either why no answer came: */
    GError *error;
    /* Or the answer: */
    long status;
    int64_t retry_after_ms; /* as a busy server asks; else 0 */
    GBytes *answer;
    char *etag;
} floe_buffered_request;

floe_buffered_request *floe_buffered_request_new(const char *server, const char *cure,
                                                 const char *ca_file);
void floe_buffered_request_free(floe_buffered_request *request);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_buffered_request, floe_buffered_request_free)

/* The request is the engine's until it is taken from `inbox`. */
void floe_buffered_request_start(floe_buffered_request *request, floe_http *http,
                                 struct floe_inbox *inbox);

/* The next finished request; NULL if floe_now_ms() reaches the deadline first. */
floe_buffered_request *floe_inbox_take(struct floe_inbox *inbox, int64_t deadline_ms);

/* Starts the request and waits for its outcome. Until the deadline, a busy server is asked again:
 * when it says, or else a few times. */
void floe_buffered_request_run(floe_buffered_request *request, floe_http *http,
                               int64_t deadline_ms);

/* The same on an engine of its own, where it never queues behind the transfers that wait for
 * it. It ends by the deadline, or soon after `*stopping`. True if an answer came. */
bool floe_buffered_request_ask_for_credentials(floe_buffered_request *request, int64_t deadline_ms,
                                               const atomic_bool *stopping, GError **error);

/* Signs the URL, whose query is sorted, the body and the headers, for any service but S3. */
void floe_buffered_request_sign(floe_buffered_request *request,
                                const struct floe_access_key *access_key, const char *service,
                                const char *region);

/* Appends "&NAME=VALUE", encoded, to the body of a form, unless `value` is NULL. */
void floe_form_add(GString *form, const char *name, const char *value);

/* Whether `url` is http[s]://HOST[/PATH], with no login, query or stray character. */
bool floe_is_plain_url(const char *url);

/* Whether `text` can be a header's value without changing the rest of the request. */
bool floe_is_header_value(const char *text);
