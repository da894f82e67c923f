/* One connection, kept between polls and made anew after any failure. A query and
 * its read-only transaction go as one message, so the server never holds a lock while
 * it waits for our next word, and nothing is set on a session that a pooler may share. */
#include "src/catalog/sql_database.h"

#ifdef HAVE_LIBPQ

#include "base/thread.h"

#include <inttypes.h>
#include <libpq-fe.h>
#include <poll.h>

#define CANCEL_CHECK_MS 50
#define HOSTS_PER_TIMEOUT 3
#define MIN_SILENCE_MS 1000
#define UNDEFINED_TABLE "42P01"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PGresult, PQclear)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PQconninfoOption, PQconninfoFree)

struct postgres {
    struct floe_sql_database database;
    const struct floe_catalog_config *config;
    PGconn *connection;
    int64_t deadline_ms; /* of the query under way */
};

/* libpq's messages run over several indented lines. */
static char *one_line(const char *message)
{
    g_autoptr(GRegex) breaks = g_regex_new("\\s*\\n\\s*", G_REGEX_RAW, 0, NULL);
    return g_strstrip(g_regex_replace_literal(breaks, message, -1, 0, " ", 0, NULL));
}

static bool fail_connection(const struct postgres *self, GError **error)
{
    g_autofree char *cause = one_line(PQerrorMessage(self->connection));
    return floe_fail(error, ECONNRESET, "%s", cause);
}

static bool fail_query(const struct postgres *self, const PGresult *result, GError **error)
{
    const char *cause = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!cause)
        return fail_connection(self, error);
    if (g_strcmp0(PQresultErrorField(result, PG_DIAG_SQLSTATE), UNDEFINED_TABLE) == 0)
        return floe_fail(error, ENOENT, "no Iceberg catalog is on the search_path: %s", cause);
    return floe_fail(error, EIO, "%s", cause);
}

static bool wait_for(const struct postgres *self, short events, GError **error)
{
    struct pollfd socket = {.fd = PQsocket(self->connection), .events = events};
    if (socket.fd < 0)
        return fail_connection(self, error);
    while (!floe_stores_are_cancelled(self->config->stores)) {
        int64_t left_ms = self->deadline_ms - floe_now_ms();
        if (left_ms <= 0)
            return floe_fail(error, ETIMEDOUT, "no answer within --timeout");
        int ready = poll(&socket, 1, (int)MIN(left_ms, CANCEL_CHECK_MS));
        if (ready > 0)
            return true;
        if (ready < 0 && errno != EINTR)
            return floe_fail_errno(error, "poll");
    }
    return floe_fail(error, ECANCELED, "cancelled");
}

static void ignore_notice(void *data, const char *message)
{
}

/* Without blocking, libpq ignores connect_timeout. The kernel's limit on unanswered packets
 * takes its place, and leaves time for the next host of a list. The address overrides it. */
static PGconn *start_connection(const struct floe_catalog_config *config)
{
    g_autofree char *silence_ms = g_strdup_printf(
        "%" PRId64, CLAMP(config->timeout_ms / HOSTS_PER_TIMEOUT, MIN_SILENCE_MS, INT32_MAX));
    const char *keys[] = {"fallback_application_name", "tcp_user_timeout", "dbname",
                          "client_encoding", NULL};
    const char *values[] = {"floefs", silence_ms, config->address, "UTF8", NULL};
    return PQconnectStartParams(keys, values, true);
}

static bool connect_to_server(struct postgres *self, GError **error)
{
    self->connection = start_connection(self->config);
    if (PQstatus(self->connection) == CONNECTION_BAD)
        return fail_connection(self, error);
    PQsetNoticeProcessor(self->connection, ignore_notice, NULL);

    for (PostgresPollingStatusType state = PGRES_POLLING_WRITING; state != PGRES_POLLING_OK;
         state = PQconnectPoll(self->connection)) {
        if (state == PGRES_POLLING_FAILED)
            return fail_connection(self, error);
        if (!wait_for(self, state == PGRES_POLLING_READING ? POLLIN : POLLOUT, error))
            return false;
    }
    return PQsetnonblocking(self->connection, true) == 0 || fail_connection(self, error);
}

/* Sends what is queued, and reads until PQgetResult would not block. */
static bool await_result(const struct postgres *self, GError **error)
{
    int unsent;
    while ((unsent = PQflush(self->connection)) > 0 || PQisBusy(self->connection)) {
        if (!wait_for(self, unsent > 0 ? POLLIN | POLLOUT : POLLIN, error))
            return false;
        if (!PQconsumeInput(self->connection))
            return fail_connection(self, error);
    }
    return unsent == 0 || fail_connection(self, error);
}

static bool send_query(const struct postgres *self, const char *query, GError **error)
{
    /* The server's own limit ends a query that we have given up on. */
    g_autofree char *script =
        g_strdup_printf("BEGIN READ ONLY; SET LOCAL statement_timeout = %" PRId64 "; %s; COMMIT",
                        MIN(self->config->timeout_ms, INT32_MAX), query);
    return PQsendQuery(self->connection, script) || fail_connection(self, error);
}

static PGresult *receive_rows(const struct postgres *self, GError **error)
{
    g_autoptr(PGresult) rows = NULL;
    while (await_result(self, error)) {
        g_autoptr(PGresult) result = PQgetResult(self->connection);
        if (!result && rows)
            return g_steal_pointer(&rows);
        if (!rows && PQresultStatus(result) == PGRES_TUPLES_OK) {
            rows = g_steal_pointer(&result);
        } else if (PQresultStatus(result) != PGRES_COMMAND_OK) {
            fail_query(self, result, error);
            break;
        }
    }
    return NULL;
}

static PGresult *attempt(struct postgres *self, const char *query, GError **error)
{
    bool sent =
        (self->connection || connect_to_server(self, error)) && send_query(self, query, error);
    PGresult *rows = sent ? receive_rows(self, error) : NULL;
    if (!rows)
        g_clear_pointer(&self->connection, PQfinish);
    return rows;
}

/* A connection may have died while it lay idle, so its failure earns a second attempt. */
static PGresult *run_query(struct postgres *self, const char *query, GError **error)
{
    self->deadline_ms = floe_now_ms() + self->config->timeout_ms;
    if (!self->connection)
        return attempt(self, query, error);
    g_autoptr(GError) failure = NULL;
    PGresult *rows = attempt(self, query, &failure);
    if (!rows && failure->code != ECANCELED && floe_now_ms() < self->deadline_ms)
        return attempt(self, query, error);
    if (!rows)
        floe_fail_with(error, failure);
    return rows;
}

static void give_rows(const PGresult *rows, floe_sql_row_fn *on_row, void *data)
{
    int count = PQnfields(rows);
    g_autofree const char **columns = g_new(const char *, count);
    g_autofree const char **values = g_new(const char *, count);
    for (int i = 0; i < count; i++)
        columns[i] = PQfname(rows, i);
    for (int row = 0; row < PQntuples(rows); row++) {
        for (int i = 0; i < count; i++)
            values[i] = PQgetisnull(rows, row, i) ? NULL : PQgetvalue(rows, row, i);
        on_row(data, &(struct floe_sql_row){count, columns, values});
    }
}

static bool select_rows(struct floe_sql_database *database, const char *query,
                        floe_sql_row_fn *on_row, void *data, GError **error)
{
    struct postgres *self = (struct postgres *)database;
    g_autoptr(PGresult) rows = run_query(self, query, error);
    if (!rows) {
        g_prefix_error(error, "%s: ", self->config->source);
        return false;
    }
    give_rows(rows, on_row, data);
    return true;
}

static void database_free(struct floe_sql_database *database)
{
    PQfinish(((struct postgres *)database)->connection);
    g_free(database);
}

/* libpq quotes an address that it cannot parse, and takes what follows a bare '@' or '/'
 * in a password for a host, a port or a database, which it would quote too. */
static bool is_well_formed(const char *address)
{
    g_autoptr(PQconninfoOption) options = PQconninfoParse(address, NULL);
    return options && !g_regex_match_simple("^[^/]*//[^?]*[@/][^?]*@", address, G_REGEX_RAW, 0);
}

struct floe_sql_database *floe_postgres_new(const struct floe_catalog_config *config,
                                            GError **error)
{
    if (!is_well_formed(config->address)) {
        floe_fail(error, EINVAL,
                  "the source is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
                  "?KEY=VALUE, with libpq's keys; inside a part, write @ / %% as %%40 %%2F %%25");
        return NULL;
    }
    struct postgres *self = g_new(struct postgres, 1);
    *self = (struct postgres){.database = {select_rows, database_free}, .config = config};
    return &self->database;
}

#else

struct floe_sql_database *floe_postgres_new(const struct floe_catalog_config *config,
                                            GError **error)
{
    floe_fail(error, ENOTSUP,
              "this floefs was built without libpq; install libpq-dev and build it again");
    return NULL;
}

#endif
