/* Turns the kernel's requests into calls on the tree, and its answers into replies.
 *
 * Guessed sizes need care. `read` asks again when it passes the size that the
 * kernel was told, but `mmap` and `splice` do not, and a later `getattr` may lose
 * a race against a stale `lookup`. So the smallest guess given for each inode is
 * remembered, and an `open` that finds the file larger first stores its last byte
 * in the kernel, which grows the file for certain. */
#include "fuse/internal.h"
#include "src/base/log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

/* A path's bytes never change, so the kernel may keep what it knows. */
#define FOREVER_S (365.0 * 24 * 3600)
/* The default of 12 lets a few slow reads hold up those that are local. */
#define MAX_BACKGROUND 1024
/* As the handle of an open folder; any other has 0. */
#define INCOMPLETE_FOLDER 1

enum purpose {
    FOR_LOOKUP,
    FOR_GETATTR,
    FOR_OPENDIR,
    FOR_READDIR,
    FOR_OPEN,
    FOR_READ,
    FOR_LAST_BYTE,
};

static const char *const operations[] = {
    [FOR_LOOKUP] = "lookup",   [FOR_GETATTR] = "stat", [FOR_OPENDIR] = "opendir",
    [FOR_READDIR] = "readdir", [FOR_OPEN] = "open",    [FOR_READ] = "read",
    [FOR_LAST_BYTE] = "open",
};

struct floe_request {
    floe_server *server;
    fuse_req_t kernel;
    enum purpose purpose;
    uint64_t inode;
    /* While opening: */
    void *file;
    uint64_t size;
    uint8_t last_byte;
};

struct guess {
    uint64_t inode;
    uint64_t size;
};

static floe_request *request_new(fuse_req_t kernel, enum purpose purpose, uint64_t inode)
{
    floe_request *request = g_new(floe_request, 1);
    *request = (floe_request){
        .server = fuse_req_userdata(kernel), .kernel = kernel, .purpose = purpose, .inode = inode};
    FLOE_LOCK(&request->server->lock);
    request->server->requests++;
    return request;
}

static void request_free(floe_request *request)
{
    floe_server *server = request->server;
    g_free(request);
    FLOE_LOCK(&server->lock);
    server->requests--;
}

char *floe_request_program(const floe_request *request)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/comm", fuse_req_ctx(request->kernel)->pid);
    char *name = NULL;
    return g_file_get_contents(path, &name, NULL, NULL) ? g_strchomp(name) : g_strdup("");
}

static void remember_guess(floe_server *server, uint64_t inode, uint64_t size)
{
    FLOE_LOCK(&server->lock);
    struct guess *guess = g_hash_table_lookup(server->guesses, &inode);
    if (!guess) {
        guess = g_memdup2(&(struct guess){inode, size}, sizeof *guess);
        g_hash_table_insert(server->guesses, &guess->inode, guess);
    }
    guess->size = MIN(guess->size, size);
}

static void forget_guess(floe_server *server, uint64_t inode)
{
    FLOE_LOCK(&server->lock);
    g_hash_table_remove(server->guesses, &inode);
}

static void close_file(floe_server *server, void *file)
{
    {
        FLOE_LOCK(&server->lock);
        g_hash_table_remove(server->files, file);
    }
    server->ops->release(server->tree, file);
}

static void reply_error(floe_request *request, int code)
{
    if (request->file)
        close_file(request->server, request->file);
    fuse_reply_err(request->kernel, code);
    request_free(request);
}

void floe_reply_absent(floe_request *request, int code)
{
    if (code == ESTALE)
        floe_log_at(FLOE_LOG_DEBUG, "ESTALE on %s of inode %" PRIu64 ", which has been collected",
                    operations[request->purpose], request->inode);
    reply_error(request, code);
}

void floe_reply_failure(floe_request *request, const GError *cause)
{
    const floe_server *server = request->server;
    server->ops->failed(server->tree, operations[request->purpose], request->inode, cause);
    reply_error(request, EIO);
}

void floe_reply_attr(floe_request *request, struct floe_attr attr)
{
    static const double name_life_s[] = {
        [FLOE_NAME_LASTS] = FOREVER_S, [FLOE_NAME_MAY_GO] = 1, [FLOE_NAME_MOVES] = 0};
    struct fuse_entry_param entry = {
        .ino = attr.inode,
        .entry_timeout = name_life_s[attr.name_life],
        .attr_timeout = attr.size_is_guess ? 0 : FOREVER_S,
        .attr = {.st_ino = attr.inode,
                 .st_mode = attr.is_folder ? S_IFDIR | 0555 : S_IFREG | 0444,
                 /* For a folder, 1 tells `find` that subfolders are not counted. */
                 .st_nlink = 1,
                 .st_uid = getuid(),
                 .st_gid = getgid(),
                 .st_size = (off_t)attr.size,
                 .st_blocks = (blkcnt_t)((attr.size + 511) / 512),
                 .st_atim.tv_sec = attr.mtime_s,
                 .st_mtim.tv_sec = attr.mtime_s,
                 .st_ctim.tv_sec = attr.mtime_s},
    };
    if (attr.size_is_guess)
        remember_guess(request->server, attr.inode, attr.size);
    if (request->purpose == FOR_LOOKUP)
        fuse_reply_entry(request->kernel, &entry);
    else
        fuse_reply_attr(request->kernel, &entry.attr, entry.attr_timeout);
    request_free(request);
}

void floe_reply_ready(floe_request *request)
{
    fuse_reply_open(request->kernel, &(struct fuse_file_info){0});
    request_free(request);
}

void floe_reply_incomplete(floe_request *request)
{
    fuse_reply_open(request->kernel, &(struct fuse_file_info){.fh = INCOMPLETE_FOLDER});
    request_free(request);
}

static bool choose_way(const floe_request *request, struct fuse_file_info *info, GError **error)
{
    const floe_server *server = request->server;
    floe_passthrough *passthrough = server->passthrough;
    int fd = floe_passthrough_is_offered(passthrough)
                 ? server->ops->backing_fd(server->tree, request->file, false)
                 : -1;
    if (floe_passthrough_open(passthrough, request->kernel, request->inode, fd, info, NULL))
        return true;
    fd = server->ops->backing_fd(server->tree, request->file, true);
    return floe_passthrough_open(passthrough, request->kernel, request->inode, fd, info, error);
}

static void finish_open(floe_request *request)
{
    floe_server *server = request->server;
    forget_guess(server, request->inode);
    struct fuse_file_info info = {.fh = (uintptr_t)request->file, .noflush = 1};
    g_autoptr(GError) error = NULL;
    if (!choose_way(request, &info, &error)) {
        floe_reply_failure(request, error);
        return;
    }
    if (!server->ops->keeps_pages(server->tree, request->file))
        info.keep_cache = 0;
    if (fuse_reply_open(request->kernel, &info) != 0) {
        floe_passthrough_release(server->passthrough, NULL, request->inode);
        close_file(server, request->file);
    }
    request_free(request);
}

void floe_reply_file(floe_request *request, void *file, uint64_t size)
{
    floe_server *server = request->server;
    request->file = file;
    request->size = size;
    bool outgrew_guess;
    {
        FLOE_LOCK(&server->lock);
        g_hash_table_add(server->files, file);
        const struct guess *guess = g_hash_table_lookup(server->guesses, &request->inode);
        outgrew_guess = guess && guess->size < size;
    }
    if (!outgrew_guess) {
        finish_open(request);
        return;
    }
    request->purpose = FOR_LAST_BYTE;
    server->ops->read(server->tree, request, file, (struct floe_range){size - 1, 1});
}

static void store_last_byte(void *owner, void *data)
{
    floe_server *server = owner;
    floe_request *request = data;
    struct fuse_bufvec bytes = FUSE_BUFVEC_INIT(1);
    bytes.buf[0].mem = &request->last_byte;
    int code = -fuse_lowlevel_notify_store(server->session, request->inode,
                                           (off_t)request->size - 1, &bytes, FUSE_BUF_NO_SPLICE);
    g_autoptr(GError) error = NULL;
    if (code == 0 || floe_fail(&error, code, "the kernel cannot be told the file's true size: %s",
                               strerror(code)))
        finish_open(request);
    else
        floe_reply_failure(request, error);
    server->notices--;
}

void floe_reply_bytes(floe_request *request, struct floe_span bytes)
{
    if (request->purpose == FOR_LAST_BYTE) {
        request->last_byte = bytes.data[0];
        floe_server_notify(request->server, FLOE_PRIORITY_READ, store_last_byte, request);
        return;
    }
    fuse_reply_buf(request->kernel, (const char *)bytes.data, bytes.size);
    request_free(request);
}

static void on_init(void *data, struct fuse_conn_info *connection)
{
    const floe_server *server = data;
    connection->max_background = MAX_BACKGROUND;
    connection->congestion_threshold = MAX_BACKGROUND;
    connection->max_write = connection->max_readahead = FLOE_REQUEST_BYTES;
    floe_decline_features(connection, FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO |
                                          FUSE_CAP_AUTO_INVAL_DATA);
    floe_passthrough_negotiate(server->passthrough, connection);
}

static void on_lookup(fuse_req_t kernel, fuse_ino_t folder, const char *name)
{
    const floe_server *server = fuse_req_userdata(kernel);
    server->ops->lookup(server->tree, request_new(kernel, FOR_LOOKUP, folder), folder, name);
}

static void on_getattr(fuse_req_t kernel, fuse_ino_t inode, struct fuse_file_info *info)
{
    const floe_server *server = fuse_req_userdata(kernel);
    server->ops->getattr(server->tree, request_new(kernel, FOR_GETATTR, inode), inode);
}

static void on_opendir(fuse_req_t kernel, fuse_ino_t folder, struct fuse_file_info *info)
{
    const floe_server *server = fuse_req_userdata(kernel);
    server->ops->opendir(server->tree, request_new(kernel, FOR_OPENDIR, folder), folder);
}

/* The kernel's offsets 1 and 2 follow "." and "..", and 3 the mark of an incomplete folder; the
 * tree's cursors come after. */
#define DOT_ENTRIES 2
#define OWN_ENTRIES 3

struct listing {
    fuse_req_t kernel;
    char *buffer;
    size_t size;
    size_t space;
};

static bool add_at(struct listing *listing, const char *name, uint64_t inode, mode_t type,
                   uint64_t next_offset)
{
    struct stat attr = {.st_ino = inode, .st_mode = type};
    size_t left = listing->space - listing->size;
    size_t size = fuse_add_direntry(listing->kernel, listing->buffer + listing->size, left, name,
                                    &attr, (off_t)next_offset);
    if (size > left)
        return false;
    listing->size += size;
    return true;
}

static bool add_entry(void *listing, const char *name, uint64_t inode, bool is_folder,
                      uint64_t cursor)
{
    return add_at(listing, name, inode, is_folder ? S_IFDIR : S_IFREG, cursor + OWN_ENTRIES);
}

static void on_readdir(fuse_req_t kernel, fuse_ino_t folder, size_t space, off_t offset,
                       struct fuse_file_info *info)
{
    const floe_server *server = fuse_req_userdata(kernel);
    g_autofree char *buffer = g_malloc(space);
    struct listing listing = {.kernel = kernel, .buffer = buffer, .space = space};
    for (; offset < DOT_ENTRIES; offset++)
        add_at(&listing, offset == 0 ? "." : "..", folder, S_IFDIR, (uint64_t)offset + 1);
    if (offset == DOT_ENTRIES && info->fh == INCOMPLETE_FOLDER)
        add_at(&listing, FLOE_INCOMPLETE_NAME, folder, 0, OWN_ENTRIES);
    uint64_t cursor = (uint64_t)MAX(offset, OWN_ENTRIES) - OWN_ENTRIES;
    g_autoptr(GError) error = NULL;
    if (server->ops->readdir(server->tree, folder, cursor, add_entry, &listing, &error))
        fuse_reply_buf(kernel, buffer, listing.size);
    else
        floe_reply_failure(request_new(kernel, FOR_READDIR, folder), error);
}

static void on_open(fuse_req_t kernel, fuse_ino_t inode, struct fuse_file_info *info)
{
    const floe_server *server = fuse_req_userdata(kernel);
    if ((info->flags & O_ACCMODE) != O_RDONLY)
        fuse_reply_err(kernel, EROFS);
    else
        server->ops->open(server->tree, request_new(kernel, FOR_OPEN, inode), inode);
}

static void on_read(fuse_req_t kernel, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    const floe_server *server = fuse_req_userdata(kernel);
    server->ops->read(server->tree, request_new(kernel, FOR_READ, inode),
                      (void *)(uintptr_t)info->fh, (struct floe_range){(uint64_t)offset, size});
}

static void on_release(fuse_req_t kernel, fuse_ino_t inode, struct fuse_file_info *info)
{
    floe_server *server = fuse_req_userdata(kernel);
    floe_passthrough_release(server->passthrough, kernel, inode);
    close_file(server, (void *)(uintptr_t)info->fh);
    fuse_reply_err(kernel, 0);
}

static void on_getxattr(fuse_req_t kernel, fuse_ino_t inode, const char *name, size_t space)
{
    const floe_server *server = fuse_req_userdata(kernel);
    g_autofree char *value = server->ops->getxattr(server->tree, inode, name);
    if (!value)
        fuse_reply_err(kernel, ENODATA);
    else if (space == 0)
        fuse_reply_xattr(kernel, strlen(value));
    else if (space < strlen(value))
        fuse_reply_err(kernel, ERANGE);
    else
        fuse_reply_buf(kernel, value, strlen(value));
}

const struct fuse_lowlevel_ops floe_kernel_ops = {
    .init = on_init,
    .lookup = on_lookup,
    .getattr = on_getattr,
    .opendir = on_opendir,
    .readdir = on_readdir,
    .open = on_open,
    .read = on_read,
    .release = on_release,
    .getxattr = on_getxattr,
};
