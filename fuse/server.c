#include "fuse/internal.h"
#include "fuse/libfuse.h"
#include "src/base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>

/* No request holds a thread while it waits, so a few are enough. */
#define MAX_THREADS 8
#define MIN_THREADS 2

/* libfuse 3.18, if it was built without statx as conda-forge's is, takes the kernel's
 * STATX requests and never answers them. Whoever asks for a file's birth time, as every
 * Rust program does, then hangs beyond killing. */

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 18)

#include <errno.h>
#include <linux/fuse.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Older kernel headers lack it. */
#define OPCODE_STATX 52

/* libfuse takes EINTR as a reason to read again. */
static ssize_t read_request(int fd, void *buffer, size_t capacity, void *server)
{
    struct fuse_in_header request;
    ssize_t size = read(fd, buffer, capacity);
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

/* Has a mounted session decline those requests before libfuse sees them. After the first,
 * the kernel asks with GETATTR instead. */
static bool decline_statx(struct fuse_session *session)
{
    static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};
    return fuse_session_custom_io(session, &io, fuse_session_fd(session)) == 0;
}

#else

static bool decline_statx(struct fuse_session *session)
{
    return true;
}

#endif

/* libfuse and fusermount3 explain a failure on stderr and nowhere else. This
 * catches what they say, so that it can become part of one error. */
struct capture {
    int stderr_fd;
    int buffer_fd;
};

static struct capture capture_start(void)
{
    struct capture capture = {fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3),
                              memfd_create("stderr", MFD_CLOEXEC)};
    if (capture.stderr_fd >= 0 && capture.buffer_fd >= 0)
        dup2(capture.buffer_fd, STDERR_FILENO);
    return capture;
}

static char *capture_end(struct capture capture)
{
    char text[1024] = "";
    dup2(capture.stderr_fd, STDERR_FILENO);
    ssize_t size = pread(capture.buffer_fd, text, sizeof text - 1, 0);
    floe_fd_close(&capture.stderr_fd);
    floe_fd_close(&capture.buffer_fd);
    return g_strdup(size > 0 ? g_strdelimit(g_strchomp(text), "\n", ' ') : "no reason given");
}

static struct fuse_session *new_session(floe_server *server, const struct floe_mount *mount)
{
    struct fuse_args args = FUSE_ARGS_INIT(0, NULL);
    fuse_opt_add_arg(&args, "floefs");
    g_autofree char *fsname = g_strconcat("fsname=", mount->label, NULL);
    char *options = NULL;
    fuse_opt_add_opt_escaped(&options, fsname);
    for (char *const *option = mount->options; *option; option++)
        fuse_opt_add_opt(&options, *option);
    /* Last, so that no option of the user's can undo them. */
    fuse_opt_add_opt(&options, "ro,subtype=floefs");
    fuse_opt_add_arg(&args, "-o");
    fuse_opt_add_arg(&args, options);
    free(options);

    struct fuse_session *session =
        fuse_session_new(&args, &floe_kernel_ops, sizeof floe_kernel_ops, server);
    fuse_opt_free_args(&args);
    return session;
}

static bool mount_session(floe_server *server, const struct floe_mount *mount, GError **error)
{
    struct capture capture = capture_start();
    server->session = new_session(server, mount);
    bool mounted = server->session && fuse_set_signal_handlers(server->session) == 0 &&
                   fuse_session_mount(server->session, mount->mountpoint) == 0 &&
                   decline_statx(server->session);
    g_autofree char *said = capture_end(capture);
    if (!server->session)
        return floe_fail(error, EINVAL, "bad -o: %s", said);
    return mounted ||
           floe_fail(error, EIO, "cannot mount on %s: %s%s", mount->mountpoint, said,
                     strstr(said, "no write access") ? "; choose a folder that you own" : "");
}

floe_server *floe_server_mount(const struct floe_mount *mount, GError **error)
{
    floe_server *server = g_new0(floe_server, 1);
    server->ops = mount->ops;
    server->tree = mount->tree;
    server->passthrough = floe_passthrough_new();
    server->notifier = floe_pool_new("notifier", 2, server);
    pthread_mutex_init(&server->lock, NULL);
    server->files = g_hash_table_new(NULL, NULL);
    server->guesses = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    if (!mount_session(server, mount, error))
        g_clear_pointer(&server, floe_server_free);
    return server;
}

bool floe_server_run(floe_server *server, GError **error)
{
    struct fuse_loop_config *config = fuse_loop_cfg_create();
    /* libfuse keeps every thread that it has ever started. */
    bool is_ample = floe_threads_available() >= 3 * MAX_THREADS;
    fuse_loop_cfg_set_max_threads(config, is_ample ? MAX_THREADS : MIN_THREADS);
    int result = fuse_session_loop_mt(server->session, config);
    fuse_loop_cfg_destroy(config);
    /* A positive result is the signal that asked for the end. */
    return result >= 0 || floe_fail(error, -result, "FUSE stopped: %s", strerror(-result));
}

void floe_server_notify(floe_server *server, enum floe_priority priority, floe_job_fn *job,
                        void *data)
{
    server->notices++;
    floe_pool_push(server->notifier, priority, job, data);
}

struct gone_name {
    uint64_t folder;
    char name[];
};

static void send_gone_name(void *owner, void *data)
{
    floe_server *server = owner;
    g_autofree struct gone_name *gone = data;
    fuse_lowlevel_notify_inval_entry(server->session, gone->folder, gone->name, strlen(gone->name));
    server->notices--;
}

void floe_server_forget(void *server, uint64_t folder, const char *name)
{
    struct gone_name *gone = g_malloc(sizeof *gone + strlen(name) + 1);
    gone->folder = folder;
    memcpy(gone->name, name, strlen(name) + 1);
    floe_server_notify(server, FLOE_PRIORITY_BACKGROUND, send_gone_name, gone);
}

struct stale_file {
    uint64_t inode;
    struct floe_semaphore *pending;
};

static void send_stale_file(void *owner, void *data)
{
    floe_server *server = owner;
    g_autofree struct stale_file *stale = data;
    fuse_lowlevel_notify_inval_inode(server->session, stale->inode, 0, 0);
    floe_semaphore_leave(stale->pending, 1);
    server->notices--;
}

void floe_server_drop_pages(void *server, uint64_t inode, struct floe_semaphore *pending)
{
    floe_semaphore_enter(pending, 1, G_MAXUINT);
    struct stale_file stale = {inode, pending};
    floe_server_notify(server, FLOE_PRIORITY_BACKGROUND, send_stale_file,
                       g_memdup2(&stale, sizeof stale));
}

static bool is_idle(floe_server *server)
{
    FLOE_LOCK(&server->lock);
    return server->requests == 0 && server->notices == 0;
}

/* A notice may be waiting for a request that nobody has read yet. */
static void wait_until_idle(floe_server *server)
{
    struct fuse_buf buffer = {0};
    while (!is_idle(server)) {
        struct pollfd kernel = {fuse_session_fd(server->session), POLLIN, 0};
        fuse_session_reset(server->session);
        if (server->notices > 0 && poll(&kernel, 1, 0) > 0 &&
            fuse_session_receive_buf(server->session, &buffer) > 0)
            fuse_session_process_buf(server->session, &buffer);
        else
            g_usleep(1000);
    }
    free(buffer.mem);
}

static void release_file(void *file, void *unused, void *data)
{
    floe_server *server = data;
    server->ops->release(server->tree, file);
}

void floe_server_free(floe_server *server)
{
    wait_until_idle(server);
    floe_pool_free(server->notifier);
    g_hash_table_foreach(server->files, release_file, server);
    if (server->session) {
        fuse_session_unmount(server->session);
        fuse_remove_signal_handlers(server->session);
        fuse_session_destroy(server->session);
    }
    floe_passthrough_free(server->passthrough);
    g_hash_table_unref(server->files);
    g_hash_table_unref(server->guesses);
    pthread_mutex_destroy(&server->lock);
    g_free(server);
}
