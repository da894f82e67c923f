#include "fuse/statx.h"

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 18)

#include <errno.h>
#include <linux/fuse.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Older kernel headers lack it. */
#define OPCODE_STATX 52

/* libfuse takes EINTR as a reason to read again. */
static ssize_t read_request(int fd, void *buffer, size_t space, void *server)
{
    struct fuse_in_header request;
    ssize_t size = read(fd, buffer, space);
    if (size < (ssize_t)sizeof request)
        return size;
    memcpy(&request, buffer, sizeof request);
    if (request.opcode != OPCODE_STATX)
        return size;
    struct fuse_out_header reply = {sizeof reply, -ENOSYS, request.unique};
    if (write(fd, &reply, sizeof reply) >= 0)
        errno = EINTR;
    return -1;
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *server)
{
    return writev(fd, parts, count);
}

bool floe_statx_decline(struct fuse_session *session)
{
    static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};
    return fuse_session_custom_io(session, &io, fuse_session_fd(session)) == 0;
}

#else

bool floe_statx_decline(struct fuse_session *session)
{
    return true;
}

#endif
