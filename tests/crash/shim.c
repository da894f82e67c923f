/* Preloaded into floefs, this asks the test's leave for each call that changes
 * anything below $SHIM_FOLDER. The test may look at the files meanwhile, kill the
 * process, or name an errno for the call to fail with; shim.py is the other end.
 *
 * Each question has its own connection to the abstract socket $SHIM_SOCKET, so that
 * threads, forks and closefrom need no care. It reads "VERB OFFSET SIZE PATH", and
 * the answer is one byte: the errno, or 0. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
/* These would rename the functions that are defined here. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

/* NULL until this library has started. ASan makes folders before it can serve other calls. */
static const char *folder;

__attribute__((constructor)) static void start(void)
{
    folder = getenv("SHIM_FOLDER");
}

static unsigned char request(const char *question)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length =
        snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", getenv("SHIM_SOCKET"));
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    unsigned char answer = 0;
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, size)) == 0 &&
        TEMP_FAILURE_RETRY(send(fd, question, strlen(question), MSG_NOSIGNAL)) > 0)
        TEMP_FAILURE_RETRY(recv(fd, &answer, 1, 0));
    close(fd);
    return answer;
}

/* The call is about `name` in the folder `fd`, or about `fd` itself if the name is empty.
 * A refusal sets errno. */
static bool may(const char *verb, int fd, const char *name, off64_t offset, ssize_t size)
{
    if (!folder || fd == STDERR_FILENO)
        return true;
    int saved = errno;
    char link[32], base[PATH_MAX] = "", question[2 * PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    bool is_found = *name == '/' || readlink(link, base, sizeof base - 1) > 0;
    int path_at =
        snprintf(question, sizeof question, "%s %lld %zd ", verb, (long long)offset, size);
    snprintf(question + path_at, sizeof question - (size_t)path_at, "%s%s%s", base,
             *base && *name ? "/" : "", name);

    bool is_watched = is_found && strncmp(question + path_at, folder, strlen(folder)) == 0;
    int refusal = is_watched ? request(question) : 0;
    errno = refusal ? refusal : saved;
    return !refusal;
}

/* A write to a descriptor with O_DSYNC is also a sync, of its own bytes alone. */
static ssize_t sync_if_due(int fd, off64_t offset, ssize_t written)
{
    bool is_due = written > 0 && fcntl(fd, F_GETFL) & O_DSYNC;
    if (is_due && offset < 0)
        offset = lseek64(fd, 0, SEEK_CUR) - written;
    return !is_due || may("sync", fd, "", offset, written) ? written : -1;
}

#define WRAP(name, verb, at, path, parameters, ...)                                                \
    int name parameters                                                                            \
    {                                                                                              \
        return may(verb, at, path, 0, 0) ? NEXT(name)(__VA_ARGS__) : -1;                           \
    }

#define WRAP_WRITE(name, offset, parameters, ...)                                                  \
    ssize_t name parameters                                                                        \
    {                                                                                              \
        return may("write", fd, "", 0, 0) ? sync_if_due(fd, offset, NEXT(name)(__VA_ARGS__)) : -1; \
    }

#define WRAP_OPENAT(name)                                                                          \
    int name(int at, const char *path, int flags, ...)                                             \
    {                                                                                              \
        if (!(flags & O_CREAT))                                                                    \
            return NEXT(name)(at, path, flags, 0600);                                              \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = va_arg(rest, mode_t);                                                        \
        va_end(rest);                                                                              \
        return may("create", at, path, 0, 0) ? NEXT(name)(at, path, flags, mode) : -1;             \
    }

/* clang-format off */
WRAP_WRITE(write, -1, (int fd, const void *data, size_t size), fd, data, size)
WRAP_WRITE(writev, -1, (int fd, const struct iovec *parts, int count), fd, parts, count)
WRAP_WRITE(pwrite, at, (int fd, const void *data, size_t size, off_t at), fd, data, size, at)
WRAP_WRITE(pwrite64, at, (int fd, const void *data, size_t size, off64_t at), fd, data, size, at)
WRAP_WRITE(pwritev, at, (int fd, const struct iovec *parts, int count, off_t at), fd, parts, count, at)
WRAP_WRITE(pwritev64, at, (int fd, const struct iovec *parts, int count, off64_t at), fd, parts, count, at)

WRAP(fsync, "sync", fd, "", (int fd), fd)
WRAP(fdatasync, "sync", fd, "", (int fd), fd)

WRAP(ftruncate, "resize", fd, "", (int fd, off_t size), fd, size)
WRAP(ftruncate64, "resize", fd, "", (int fd, off64_t size), fd, size)
WRAP(fallocate, "resize", fd, "", (int fd, int mode, off_t at, off_t size), fd, mode, at, size)
WRAP(fallocate64, "resize", fd, "", (int fd, int mode, off64_t at, off64_t size), fd, mode, at, size)

WRAP_OPENAT(openat)
WRAP_OPENAT(openat64)
WRAP(mkdir, "create", AT_FDCWD, path, (const char *path, mode_t mode), path, mode)
WRAP(mkdirat, "create", at, path, (int at, const char *path, mode_t mode), at, path, mode)
WRAP(rename, "rename", AT_FDCWD, to, (const char *from, const char *to), from, to)
WRAP(renameat, "rename", at, to, (int old, const char *from, int at, const char *to), old, from, at, to)
WRAP(unlink, "remove", AT_FDCWD, path, (const char *path), path)
WRAP(unlinkat, "remove", at, path, (int at, const char *path, int flags), at, path, flags)
/* clang-format on */
