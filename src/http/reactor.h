/* Waits on the sockets of a libcurl multi handle, and runs the transfers that are ready.
 * curl_multi_perform would visit every transfer, with a system call each, whenever one is. */
#pragma once

#include <curl/curl.h>
#include <stdbool.h>

typedef struct floe_reactor floe_reactor;

/* Is told which socket a transfer waits on, or CURL_SOCKET_BAD once it no longer does. */
typedef void floe_socket_fn(CURL *transfer, curl_socket_t fd);

floe_reactor *floe_reactor_new(CURLM *multi, floe_socket_fn *note_socket);

/* False while the system has no descriptors to give it. Each turn asks again. */
bool floe_reactor_is_open(const floe_reactor *reactor);

/* After curl_multi_cleanup, which still tells of its sockets. */
void floe_reactor_free(floe_reactor *reactor);

/* Returns once some transfers have had their turn, or it is woken, or so long has passed. */
void floe_reactor_turn(floe_reactor *reactor, int most_ms);

/* Ends the turn under way, or else the next. Any thread may call it. */
void floe_reactor_wake(floe_reactor *reactor);
