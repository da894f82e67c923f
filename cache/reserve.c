#include "cache/reserve.h"

#include "cache/internal.h"
#include "src/base/fd.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define MIB ((int64_t)1 << 20)
#define MIN_RESERVE_BYTES (4 * MIB)
#define MAX_DISK_SHARE 8
#define VAST_BYTES ((int64_t)1 << 60)

struct floe_reserve {
    int folder_fd;
    pthread_mutex_t lock; /* held from a release to its reclaim; guards changes to the rest */
    int fd;
    bool has_failed;
    /* Also held while the file changes size, when a measure would count its space twice. */
    pthread_mutex_t size_lock;
    int64_t held_bytes;
    int64_t whole_bytes;
};

static struct floe_disk measure_disk(int folder_fd)
{
    struct statvfs disk;
    if (fstatvfs(folder_fd, &disk) != 0 || disk.f_blocks == 0)
        return (struct floe_disk){VAST_BYTES, VAST_BYTES, 0};
    double unit = (double)disk.f_frsize;
    return (struct floe_disk){(int64_t)MIN(unit * (double)disk.f_blocks, (double)VAST_BYTES),
                              (int64_t)MIN(unit * (double)disk.f_bavail, (double)VAST_BYTES), 0};
}

struct floe_disk floe_reserve_disk(floe_reserve *reserve)
{
    FLOE_LOCK(&reserve->size_lock);
    struct floe_disk disk = measure_disk(reserve->folder_fd);
    disk.reserve_bytes = reserve->whole_bytes;
    disk.free_bytes += reserve->held_bytes - disk.reserve_bytes;
    return disk;
}

/* A collection may touch much of the index, so the reserve grows with it. */
static int64_t whole_size(int folder_fd)
{
    struct stat index = {0};
    fstatat(folder_fd, FLOE_INDEX_FILE, &index, 0);
    return MIN(MIN_RESERVE_BYTES + index.st_size / MIB * MIB,
               measure_disk(folder_fd).total_bytes / MAX_DISK_SHARE);
}

/* Takes what it lacks, or as much of that as there is. */
static void fill(floe_reserve *reserve)
{
    FLOE_LOCK(&reserve->size_lock);
    reserve->whole_bytes = whole_size(reserve->folder_fd);
    for (int64_t step = reserve->whole_bytes - reserve->held_bytes;
         step >= (int64_t)FLOE_PAGE_BYTES && reserve->held_bytes < reserve->whole_bytes;
         step /= 2) {
        if (fallocate(reserve->fd, 0, reserve->held_bytes, step) == 0)
            reserve->held_bytes += step;
    }
}

floe_reserve *floe_reserve_new(int folder_fd)
{
    floe_reserve *reserve = g_new0(floe_reserve, 1);
    reserve->folder_fd = folder_fd;
    pthread_mutex_init(&reserve->lock, NULL);
    pthread_mutex_init(&reserve->size_lock, NULL);
    reserve->fd = openat(folder_fd, FLOE_RESERVE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    /* A copy of a cache may have made it sparse. */
    struct stat file = {0};
    if (reserve->fd >= 0 && fstat(reserve->fd, &file) == 0 &&
        file.st_blocks * S_BLKSIZE >= file.st_size)
        reserve->held_bytes = file.st_size;
    fill(reserve);
    return reserve;
}

void floe_reserve_free(floe_reserve *reserve)
{
    floe_fd_close(&reserve->fd);
    pthread_mutex_destroy(&reserve->size_lock);
    pthread_mutex_destroy(&reserve->lock);
    g_free(reserve);
}

void floe_reserve_release(floe_reserve *reserve)
{
    pthread_mutex_lock(&reserve->lock);
    bool is_needed =
        reserve->has_failed || measure_disk(reserve->folder_fd).free_bytes < reserve->whole_bytes;
    FLOE_LOCK(&reserve->size_lock);
    if (!is_needed || reserve->held_bytes == 0 || ftruncate(reserve->fd, 0) != 0)
        return;
    reserve->held_bytes = 0;
    /* A journalling file system hands out freed blocks only once that is on disk. */
    fsync(reserve->fd);
}

void floe_reserve_reclaim(floe_reserve *reserve, bool has_failed)
{
    reserve->has_failed = has_failed;
    fill(reserve);
    pthread_mutex_unlock(&reserve->lock);
}
