/* Preloaded, moves GLib's two clocks, each time by as many seconds as there are bytes in the file
 * that a variable names. A file that is synced below DATED_FOLDER gets the moved time of day. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LONGEST_WAIT_NS 50000000

typedef int clockwait_fn(pthread_cond_t *, pthread_mutex_t *, clockid_t, const struct timespec *);

int64_t g_get_real_time(void);
int64_t g_get_monotonic_time(void);

static time_t seconds_of(const char *variable)
{
    const char *path = getenv(variable);
    struct stat file;
    return path && stat(path, &file) == 0 ? file.st_size : 0;
}

static time_t lead_s(clockid_t clock)
{
    time_t both_s = seconds_of("BOTH_CLOCKS_LEAD");
    if (clock == CLOCK_REALTIME)
        return both_s + seconds_of("WALL_CLOCK_LEAD") - seconds_of("WALL_CLOCK_LAG");
    return both_s + seconds_of("STEADY_CLOCK_LEAD");
}

static int64_t now_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (now.tv_sec + lead_s(clock)) * 1000000 + now.tv_nsec / 1000;
}

int64_t g_get_real_time(void)
{
    return now_us(CLOCK_REALTIME);
}

int64_t g_get_monotonic_time(void)
{
    return now_us(CLOCK_MONOTONIC);
}

/* The kernel is given deadlines by the true clock. A long wait is cut short, as by a spurious
 * wake-up, so that its caller sees the clock move. */
int pthread_cond_clockwait(pthread_cond_t *cond, pthread_mutex_t *mutex, clockid_t clock_id,
                           const struct timespec *abstime)
{
    clockwait_fn *next;
    *(void **)&next = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
    struct timespec due = {abstime->tv_sec - lead_s(clock_id), abstime->tv_nsec};
    struct timespec soon;
    clock_gettime(clock_id, &soon);
    soon.tv_sec += (soon.tv_nsec + LONGEST_WAIT_NS) / 1000000000;
    soon.tv_nsec = (soon.tv_nsec + LONGEST_WAIT_NS) % 1000000000;
    if (due.tv_sec < soon.tv_sec || (due.tv_sec == soon.tv_sec && due.tv_nsec <= soon.tv_nsec))
        return next(cond, mutex, clock_id, &due);
    next(cond, mutex, clock_id, &soon);
    return 0;
}

/* The kernel dates files by the true clock, so they would all seem old. */
static void date_file(int fd)
{
    const char *folder = getenv("DATED_FOLDER");
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (!folder || readlink(link, path, sizeof path - 1) < 0 ||
        strncmp(path, folder, strlen(folder)) != 0)
        return;
    int64_t time_us = now_us(CLOCK_REALTIME);
    struct timespec time = {time_us / 1000000, time_us % 1000000 * 1000};
    futimens(fd, (struct timespec[]){time, time});
}

static int date_and_sync(const char *function, int fd)
{
    int (*next)(int);
    *(void **)&next = dlsym(RTLD_NEXT, function);
    date_file(fd);
    return next(fd);
}

int fsync(int fd)
{
    return date_and_sync("fsync", fd);
}

int fdatasync(int fildes)
{
    return date_and_sync("fdatasync", fildes);
}
