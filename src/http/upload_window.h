/* How many uploads an engine has under way at once. Too many on a slow link fill its buffers, so
 * that each is silent for long and none ends soon. The window holds a little more than the server
 * has lately confirmed in a tenth of the timeout. For one thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed, but for `timeout_ms`. */
struct floe_upload_window {
    int64_t timeout_ms;
    unsigned count; /* under way, with so many bytes: */
    uint64_t bytes;
    double confirmed_bytes; /* which count for less and less, as of: */
    int64_t confirmed_ms;
};

/* Whether one more may start, of whatever size. There is always space for a few. */
bool floe_upload_window_has_space(const struct floe_upload_window *window);

void floe_upload_window_enter(struct floe_upload_window *window, uint64_t bytes);
void floe_upload_window_leave(struct floe_upload_window *window, uint64_t bytes, bool is_confirmed);
