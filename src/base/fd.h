/* File descriptors that close at the end of their scope: `g_auto(floe_fd) fd = open(...)`. */
#pragma once

#include "src/base/span.h"

#include <errno.h>
#include <glib.h>
#include <unistd.h>

typedef int floe_fd;

static inline void floe_fd_close(floe_fd *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(floe_fd, floe_fd_close)

/* Writes all the bytes, or returns false with errno set. */
static inline bool floe_fd_write_at(int fd, uint64_t offset, struct floe_span bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t put = pwrite(fd, bytes.data + done, bytes.size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(put, 0);
    }
    return true;
}
