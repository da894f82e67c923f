#include "src/store/file.h"

#include "base/fd.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#define THREADS 4
#define BUFFER_BYTES ((size_t)256 << 10)

struct file_store {
    struct floe_backend backend;
    const atomic_bool *cancelled;
    floe_pool *pool;
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static char *tag_of(const struct stat *file)
{
    return g_strdup_printf("%lld.%09ld", (long long)file->st_mtim.tv_sec, file->st_mtim.tv_nsec);
}

static bool check_running(const struct file_store *store, GError **error)
{
    return !*store->cancelled || floe_fail(error, ECANCELED, "floefs is stopping");
}

static bool fail_with_errno(GError **error)
{
    int code = errno;
    return floe_fail(error, code, "%s", g_strerror(code));
}

static bool announce(int fd, struct floe_read *read, uint64_t *size, GError **error)
{
    struct stat file;
    if (fstat(fd, &file) != 0)
        return fail_with_errno(error);
    if (!S_ISREG(file.st_mode))
        return floe_fail(error, EINVAL, "not a regular file");
    *size = (uint64_t)file.st_size;
    g_autofree char *tag = tag_of(&file);
    return read->begin(read, *size, tag, error);
}

static bool read_file(struct file_store *store, struct floe_read *read, GError **error)
{
    /* O_NONBLOCK keeps a FIFO from holding the thread. */
    g_auto(floe_fd) fd = open(read->uri, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return fail_with_errno(error);
    uint64_t size = 0;
    if (!announce(fd, read, &size, error))
        return false;

    struct floe_range rest = floe_range_clamp(read->range, size);
    g_autofree uint8_t *buffer = g_malloc(MIN(rest.size, BUFFER_BYTES));
    while (rest.size > 0) {
        ssize_t got = pread(fd, buffer, MIN(rest.size, BUFFER_BYTES), (off_t)rest.offset);
        if (got <= 0)
            return got < 0 ? fail_with_errno(error) : floe_fail(error, ESTALE, "it has shrunk");
        /* Bytes count only if the file is still the same after they were read. */
        if (!check_running(store, error) || !announce(fd, read, &size, error) ||
            !read->write(read, (struct floe_span){buffer, (size_t)got}, error))
            return false;
        rest = (struct floe_range){rest.offset + (size_t)got, rest.size - (size_t)got};
    }
    return true;
}

static bool list_entry(struct floe_list *list, DIR *dir, const char *name, GError **error)
{
    struct stat file;
    if (fstatat(dirfd(dir), name, &file, 0) != 0)
        return errno == ENOENT || errno == ELOOP || fail_with_errno(error);
    if (S_ISDIR(file.st_mode)) {
        list->entry(list, name, NULL);
    } else if (S_ISREG(file.st_mode)) {
        g_autofree char *tag = tag_of(&file);
        list->entry(list, name, tag);
    }
    return true;
}

static bool list_folder(struct floe_list *list, GError **error)
{
    g_autoptr(DIR) dir = opendir(list->folder);
    if (!dir)
        return fail_with_errno(error);
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(dir);
        if (!entry)
            return errno == 0 || fail_with_errno(error);
        bool is_dot = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
        if (!is_dot && !list_entry(list, dir, entry->d_name, error))
            return false;
    }
}

static void run_read(void *store, void *data)
{
    struct floe_read *read = data;
    g_autoptr(GError) error = NULL;
    if (check_running(store, &error))
        read_file(store, read, &error);
    read->done(read, error);
}

static void run_list(void *store, void *data)
{
    struct floe_list *list = data;
    g_autoptr(GError) error = NULL;
    if (check_running(store, &error))
        list_folder(list, &error);
    list->done(list, error);
}

static floe_pool *pool_of(struct floe_backend *backend)
{
    return ((struct file_store *)backend)->pool;
}

static void queue_read(struct floe_backend *store, struct floe_read *read,
                       enum floe_priority priority)
{
    floe_pool_push(pool_of(store), priority, run_read, read);
}

static void queue_list(struct floe_backend *store, struct floe_list *list,
                       enum floe_priority priority)
{
    floe_pool_push(pool_of(store), priority, run_list, list);
}

static void raise_read(struct floe_backend *store, struct floe_read *read,
                       enum floe_priority priority)
{
    floe_pool_raise(pool_of(store), read, priority);
}

static void store_free(struct floe_backend *store)
{
    floe_pool_free(pool_of(store));
    g_free(store);
}

struct floe_backend *floe_file_store_new(const atomic_bool *cancelled)
{
    struct file_store *store = g_new(struct file_store, 1);
    store->backend = (struct floe_backend){
        .read = queue_read, .list = queue_list, .raise = raise_read, .free = store_free};
    store->cancelled = cancelled;
    store->pool = floe_pool_new("file", THREADS, store);
    return &store->backend;
}
