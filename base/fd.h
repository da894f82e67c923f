/* File descriptors that close at the end of their scope: `g_auto(floe_fd) fd = open(...)`. */
#pragma once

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
