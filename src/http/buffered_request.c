#include "src/http/buffered_request.h"

#include "src/base/setting.h"
#include "src/base/uri.h"

#define STOP_CHECK_US 10000
#define MAX_RETRIES 3
#define FIRST_BACKOFF_MS 50
#define MIN_TIMEOUT_MS 100

floe_buffered_request *floe_buffered_request_new(const char *server, const char *cure,
                                                 const char *ca_file)
{
    floe_buffered_request *request = g_new(floe_buffered_request, 1);
    *request = (floe_buffered_request){.server = server,
                                       .cure = cure,
                                       .ca_file = ca_file,
                                       .ca_cure = FLOE_CA_CURE,
                                       .headers = g_ptr_array_new_with_free_func(g_free)};
    return request;
}

void floe_buffered_request_free(floe_buffered_request *request)
{
    g_free(request->url);
    g_ptr_array_unref(request->headers);
    g_clear_error(&request->error);
    g_bytes_unref(request->answer);
    g_free(request->etag);
    g_free(request);
}

static void prepare(void *data, struct floe_http_request *http_request)
{
    const floe_buffered_request *request = data;
    http_request->url = g_strdup(request->url);
    for (guint i = 0; i < request->headers->len; i++)
        g_ptr_array_add(http_request->headers, g_strdup(request->headers->pdata[i]));
    http_request->body = request->body;
    http_request->method = request->method;
    http_request->is_direct = request->is_direct;
    http_request->ca_file = request->ca_file;
    http_request->ca_cure = request->ca_cure;
    http_request->url_cure = request->cure;
}

static bool keep_answer(void *data, const struct floe_http_response *response, GError **error)
{
    floe_buffered_request *request = data;
    request->status = response->status;
    request->retry_after_ms = response->retry_after_ms;
    g_bytes_unref(request->answer);
    request->answer = g_bytes_new(response->body.data, response->body.size);
    const char *etag = floe_http_header(response, "ETag");
    g_free(request->etag);
    request->etag = etag && *etag && floe_is_header_value(etag) ? g_strdup(etag) : NULL;
    return true;
}

static void push_table(void *data, const GError *error)
{
    floe_buffered_request *request = data;
    request->error = error ? g_error_copy(error) : NULL;
    struct floe_inbox *inbox = request->inbox;
    if (!inbox)
        return;
    FLOE_LOCK(&inbox->lock);
    g_queue_push_tail(&inbox->arrived, request);
    pthread_cond_signal(&inbox->filled);
}

static struct floe_http_call call_for(floe_buffered_request *request)
{
    static const struct floe_http_ops ops = {
        .prepare = prepare, .finish = keep_answer, .done = push_table};
    return (struct floe_http_call){.server = request->server,
                                   .priority = FLOE_PRIORITY_READAHEAD,
                                   .ops = &ops,
                                   .data = request};
}

void floe_buffered_request_start(floe_buffered_request *request, floe_http *http,
                                 struct floe_inbox *inbox)
{
    request->inbox = inbox;
    struct floe_http_call call = call_for(request);
    floe_http_submit(http, &call);
}

floe_buffered_request *floe_inbox_take(struct floe_inbox *inbox, int64_t deadline_ms)
{
    FLOE_LOCK(&inbox->lock);
    while (g_queue_is_empty(&inbox->arrived) && floe_now_ms() < deadline_ms)
        floe_cond_wait_until(&inbox->filled, &inbox->lock, deadline_ms);
    return g_queue_pop_head(&inbox->arrived);
}

struct retries {
    int64_t last_chance_ms; /* leaves a tenth of the time for the last answer */
    int count;
};

static struct retries retries_until(int64_t deadline_ms)
{
    return (struct retries){.last_chance_ms = deadline_ms - (deadline_ms - floe_now_ms()) / 10};
}

/* When to ask again; 0 if the outcome is to stand. */
static int64_t next_try_ms(struct retries *retries, const floe_buffered_request *request)
{
    int64_t now_ms = floe_now_ms();
    if (request->error || !floe_http_is_transient(request->status) ||
        now_ms >= retries->last_chance_ms)
        return 0;
    if (request->retry_after_ms > 0)
        return MIN(now_ms + request->retry_after_ms, retries->last_chance_ms);
    if (retries->count == MAX_RETRIES)
        return 0;
    int backoff_ms = FIRST_BACKOFF_MS << retries->count++;
    return MIN(now_ms + backoff_ms, retries->last_chance_ms);
}

void floe_buffered_request_run(floe_buffered_request *request, floe_http *http, int64_t deadline_ms)
{
    struct retries retries = retries_until(deadline_ms);
    for (int64_t due_ms = floe_now_ms(); due_ms > 0; due_ms = next_try_ms(&retries, request)) {
        while (floe_now_ms() < due_ms && !floe_http_is_cancelled(http))
            g_usleep(STOP_CHECK_US);
        struct floe_inbox inbox = FLOE_INBOX_INIT;
        floe_buffered_request_start(request, http, &inbox);
        /* The engine ends every call within its timeout. */
        floe_inbox_take(&inbox, INT64_MAX);
        request->inbox = NULL;
    }
}

bool floe_buffered_request_ask_for_credentials(floe_buffered_request *request, int64_t deadline_ms,
                                               const atomic_bool *stopping, GError **error)
{
    struct floe_http_call call = call_for(request);
    struct retries retries = retries_until(deadline_ms);
    for (int64_t due_ms = floe_now_ms(); due_ms > 0; due_ms = next_try_ms(&retries, request)) {
        while (floe_now_ms() < due_ms && !*stopping)
            g_usleep(STOP_CHECK_US);
        floe_http_run_apart(&call, MAX(deadline_ms - floe_now_ms(), MIN_TIMEOUT_MS), stopping);
    }
    return !request->error || floe_fail_with(error, request->error);
}

void floe_buffered_request_sign(floe_buffered_request *request,
                                const struct floe_access_key *access_key, const char *service,
                                const char *region)
{
    const char *host = floe_uri_after_scheme(request->url);
    int host_size = (int)strcspn(host, "/?");
    const char *rest = host + host_size, *mark = strchr(rest, '?');
    g_autofree char *sent = g_strndup(rest, strcspn(rest, "?"));
    /* Every service but S3 signs the path encoded a second time. */
    g_autofree char *path = floe_uri_encode(*sent ? sent : "/", "/");
    g_ptr_array_add(request->headers, g_strdup_printf("host: %.*s", host_size, host));
    const char *usual_method = request->body ? "POST" : "GET";
    struct floe_signed_request signed_request = {
        .method = request->method ? request->method : usual_method,
        .path = path,
        .query = mark ? mark + 1 : "",
        .body = request->body ? request->body : "",
        .service = service,
        .region = region,
        .time = time(NULL),
    };
    floe_sigv4_sign(&signed_request, access_key, request->headers);
}

void floe_form_add(GString *form, const char *name, const char *value)
{
    if (!value)
        return;
    g_autofree char *encoded = floe_uri_encode(value, NULL);
    g_string_append_printf(form, "&%s=%s", name, encoded);
}

bool floe_is_plain_url(const char *url)
{
    return g_regex_match_simple("^https?://[^/@?#\\x00-\\x20]+(/[^?#\\x00-\\x20]*)?$", url,
                                G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0);
}

bool floe_is_header_value(const char *text)
{
    for (; *text; text++) {
        if (g_ascii_iscntrl(*text))
            return false;
    }
    return true;
}
