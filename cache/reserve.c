#include "cache/reserve.h"

#include "cache/internal.h"
#include "src/base/fd.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define MIB ((int64_t)1 << 20)
#define MIN_BALLAST_BYTES (4 * MIB)
#define MAX_DISK_SHARE 8
#define VAST_BYTES ((int64_t)1 << 60)

struct floe_ballast {
    int folder_fd;
    pthread_mutex_t lock; /* held from a loan to its end; guards changes to the rest */
    int fd;
    bool has_failed;
    /* Also held while the file changes size, when a measure would count its room twice. */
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

struct floe_disk floe_ballast_disk(floe_ballast *ballast)
{
    FLOE_LOCK(&ballast->size_lock);
    struct floe_disk disk = measure_disk(ballast->folder_fd);
    disk.ballast_bytes = ballast->whole_bytes;
    disk.free_bytes += ballast->held_bytes - disk.ballast_bytes;
    return disk;
}

/* A collection may touch much of the index, so the ballast grows with it. */
static int64_t whole_size(int folder_fd)
{
    struct stat index = {0};
    fstatat(folder_fd, FLOE_INDEX_FILE, &index, 0);
    return MIN(MIN_BALLAST_BYTES + index.st_size / MIB * MIB,
               measure_disk(folder_fd).total_bytes / MAX_DISK_SHARE);
}

/* Takes what it lacks, or as much of that as there is. */
static void fill(floe_ballast *ballast)
{
    FLOE_LOCK(&ballast->size_lock);
    ballast->whole_bytes = whole_size(ballast->folder_fd);
    for (int64_t step = ballast->whole_bytes - ballast->held_bytes;
         step >= (int64_t)FLOE_PAGE_BYTES && ballast->held_bytes < ballast->whole_bytes;
         step /= 2) {
        if (fallocate(ballast->fd, 0, ballast->held_bytes, step) == 0)
            ballast->held_bytes += step;
    }
}

floe_ballast *floe_ballast_new(int folder_fd)
{
    floe_ballast *ballast = g_new0(floe_ballast, 1);
    ballast->folder_fd = folder_fd;
    pthread_mutex_init(&ballast->lock, NULL);
    pthread_mutex_init(&ballast->size_lock, NULL);
    ballast->fd = openat(folder_fd, FLOE_BALLAST_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    /* A copy of a cache may have made it sparse. */
    struct stat file = {0};
    if (ballast->fd >= 0 && fstat(ballast->fd, &file) == 0 &&
        file.st_blocks * S_BLKSIZE >= file.st_size)
        ballast->held_bytes = file.st_size;
    fill(ballast);
    return ballast;
}

void floe_ballast_free(floe_ballast *ballast)
{
    floe_fd_close(&ballast->fd);
    pthread_mutex_destroy(&ballast->size_lock);
    pthread_mutex_destroy(&ballast->lock);
    g_free(ballast);
}

void floe_ballast_lend(floe_ballast *ballast)
{
    pthread_mutex_lock(&ballast->lock);
    bool is_needed =
        ballast->has_failed || measure_disk(ballast->folder_fd).free_bytes < ballast->whole_bytes;
    FLOE_LOCK(&ballast->size_lock);
    if (!is_needed || ballast->held_bytes == 0 || ftruncate(ballast->fd, 0) != 0)
        return;
    ballast->held_bytes = 0;
    /* A journalling file system hands out freed blocks only once that is on disk. */
    fsync(ballast->fd);
}

void floe_ballast_reclaim(floe_ballast *ballast, bool has_failed)
{
    ballast->has_failed = has_failed;
    fill(ballast);
    pthread_mutex_unlock(&ballast->lock);
}
