#include "src/http/upload_window.h"

#include "src/base/thread.h"

/* Before anything is known of the link, the window grows with the timeout. */
#define FIRST_BYTES_PER_MS 64
#define MS_PER_FIRST_UPLOAD 1500
#define MIN_UPLOADS 2
#define MAX_FIRST_UPLOADS 20

static double recent_bytes(const struct floe_upload_window *window)
{
    double horizon_ms = (double)window->timeout_ms / 10 + 1;
    double age_ms = (double)(floe_now_ms() - window->confirmed_ms);
    return window->confirmed_bytes * horizon_ms / (horizon_ms + age_ms);
}

bool floe_upload_window_has_space(const struct floe_upload_window *window)
{
    int64_t assured =
        CLAMP(window->timeout_ms / MS_PER_FIRST_UPLOAD, MIN_UPLOADS, MAX_FIRST_UPLOADS);
    if (window->count < assured)
        return true;
    double first_bytes = (double)window->timeout_ms * FIRST_BYTES_PER_MS;
    return (double)window->bytes < first_bytes + recent_bytes(window);
}

void floe_upload_window_enter(struct floe_upload_window *window, uint64_t bytes)
{
    window->count++;
    window->bytes += bytes;
}

void floe_upload_window_leave(struct floe_upload_window *window, uint64_t bytes, bool is_confirmed)
{
    window->count--;
    window->bytes -= bytes;
    window->confirmed_bytes = recent_bytes(window) + (is_confirmed ? (double)bytes : 0);
    window->confirmed_ms = floe_now_ms();
}
