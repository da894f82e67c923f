/* A TCP relay on loopback that makes a local server feel like a distant one.
 *
 * usage: link UPSTREAM_PORT ROUND_TRIP_MS BYTES_PER_SECOND
 *
 * It prints its own port and serves until its input ends. Connecting costs one round trip, and so
 * does each request, meaning whatever a client says first or after an answer. Each connection has
 * a rate cap and a thread to itself. Bytes move by splice, which leaves the cores to the programs
 * that are measured.
 *
 * Each line of input is answered with the requests and the bytes of answers so far, headers
 * included. Between the lines "hold" and "release", requests for data files are kept waiting. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <err.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 256 * 1024,
    NS_PER_MS = 1000 * 1000,
    NS_PER_S = 1000 * NS_PER_MS
};

struct link {
    uint16_t upstream_port;
    int64_t round_trip_ns;
    int64_t bytes_per_s;
    int listener;
    atomic_bool is_holding;
    atomic_llong requests;
    atomic_llong answer_bytes;
};

struct connection {
    struct link *link;
    int client;
    int server;
    int pipe[2];
    int64_t busy_until_ns; /* When the bytes sent so far have had their time on the wire. */
};

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((int64_t)now.tv_sec * NS_PER_S) + now.tv_nsec;
}

static void sleep_until(int64_t when_ns)
{
    struct timespec when = {.tv_sec = when_ns / NS_PER_S, .tv_nsec = when_ns % NS_PER_S};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &when, NULL);
}

static void wait_round_trip(struct connection *connection)
{
    connection->busy_until_ns = now_ns() + connection->link->round_trip_ns;
    sleep_until(connection->busy_until_ns);
}

/* A thread that wakes late may catch up by one chunk; idle time earns nothing more. */
static void wait_for_wire(struct connection *connection, int64_t bytes)
{
    int64_t rate = connection->link->bytes_per_s;
    int64_t earliest_ns = now_ns() - ((int64_t)CHUNK_BYTES * NS_PER_S / rate);
    if (connection->busy_until_ns < earliest_ns)
        connection->busy_until_ns = earliest_ns;
    connection->busy_until_ns += bytes * NS_PER_S / rate;
    sleep_until(connection->busy_until_ns);
}

static bool asks_for_data(int client)
{
    char start[1024] = "";
    char path[sizeof start];
    return recv(client, start, sizeof start - 1, MSG_PEEK) > 0 &&
           sscanf(start, "GET %1023[^? ]", path) == 1 &&
           (strstr(path, ".parquet") || strstr(path, ".orc"));
}

static void admit_request(struct connection *connection)
{
    while (connection->link->is_holding && asks_for_data(connection->client))
        sleep_until(now_ns() + NS_PER_MS);
    wait_round_trip(connection);
}

/* Moves one chunk. Returns false once either side has hung up. */
static bool forward(struct connection *connection, int from, int to)
{
    ssize_t left = splice(from, NULL, connection->pipe[1], NULL, CHUNK_BYTES, 0);
    if (left <= 0)
        return false;
    wait_for_wire(connection, left);
    if (to == connection->client)
        connection->link->answer_bytes += left;
    while (left > 0) {
        ssize_t sent = splice(connection->pipe[0], NULL, to, NULL, (size_t)left, 0);
        if (sent <= 0)
            return false;
        left -= sent;
    }
    return true;
}

static void relay(struct connection *connection)
{
    struct pollfd ends[] = {
        {.fd = connection->client, .events = POLLIN},
        {.fd = connection->server, .events = POLLIN},
    };
    bool in_request = false;
    bool is_open = true;
    while (is_open && poll(ends, 2, -1) > 0) {
        bool client_speaks = ends[0].revents != 0;
        bool starts_request = client_speaks && !in_request;
        if (starts_request)
            admit_request(connection);
        in_request = client_speaks;
        is_open = client_speaks ? forward(connection, connection->client, connection->server)
                                : forward(connection, connection->server, connection->client);
        if (starts_request && is_open)
            connection->link->requests++;
    }
}

static struct sockaddr_in loopback_address(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
}

/* Sockets accepted from a listener inherit its TCP_NODELAY. */
static int open_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    int on = 1;
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0)
        err(EXIT_FAILURE, "socket");
    return fd;
}

static void *serve(void *argument)
{
    struct connection *connection = argument;
    if (pipe(connection->pipe) != 0)
        err(EXIT_FAILURE, "pipe");
    /* If this is refused, the smaller pipe only costs more calls. */
    (void)fcntl(connection->pipe[0], F_SETPIPE_SZ, CHUNK_BYTES);

    wait_round_trip(connection);
    struct sockaddr_in upstream = loopback_address(connection->link->upstream_port);
    connection->server = open_socket();
    if (connect(connection->server, (struct sockaddr *)&upstream, sizeof upstream) == 0)
        relay(connection);

    close(connection->client);
    close(connection->server);
    close(connection->pipe[0]);
    close(connection->pipe[1]);
    free(connection);
    return NULL;
}

static void start_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, argument) != 0)
        errx(EXIT_FAILURE, "cannot start a thread");
    pthread_detach(thread);
}

static void *accept_all(void *argument)
{
    struct link *link = argument;
    for (int client; (client = accept(link->listener, NULL, NULL)) >= 0;) {
        struct connection *connection = malloc(sizeof *connection);
        if (!connection)
            break;
        *connection = (struct connection){.link = link, .client = client};
        start_thread(serve, connection);
    }
    err(EXIT_FAILURE, "accept");
}

static void obey_input(struct link *link)
{
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        long long requests = link->requests;
        long long answer_bytes = link->answer_bytes;
        if (strcmp(line, "hold\n") == 0)
            link->is_holding = true;
        else if (strcmp(line, "release\n") == 0)
            link->is_holding = false;
        if (printf("%lld %lld\n", requests, answer_bytes) < 0 || fflush(stdout) != 0)
            err(EXIT_FAILURE, "stdout");
    }
}

static int listen_and_announce(void)
{
    int listener = open_socket();
    struct sockaddr_in address = loopback_address(0);
    socklen_t size = sizeof address;
    if (bind(listener, (struct sockaddr *)&address, size) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) != 0)
        err(EXIT_FAILURE, "listen");
    if (printf("%d\n", ntohs(address.sin_port)) < 0 || fflush(stdout) != 0)
        err(EXIT_FAILURE, "stdout");
    return listener;
}

static int64_t parse_positive(const char *text)
{
    char *end = NULL;
    int64_t value = strtoll(text, &end, 10);
    if (*end || value <= 0)
        errx(2, "%s is not a positive number", text);
    return value;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: link UPSTREAM_PORT ROUND_TRIP_MS BYTES_PER_SECOND");
    struct link link = {
        .upstream_port = (uint16_t)parse_positive(argv[1]),
        .round_trip_ns = parse_positive(argv[2]) * NS_PER_MS,
        .bytes_per_s = parse_positive(argv[3]),
    };
    (void)signal(SIGPIPE, SIG_IGN);

    link.listener = listen_and_announce();
    start_thread(accept_all, &link);
    obey_input(&link);
    exit(EXIT_SUCCESS); /* To return would take `link` from under the threads. */
}
