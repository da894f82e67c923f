/* Preloaded, holds a process to its `ulimit -u`, from which the kernel exempts root. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>

typedef int create_fn(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *data)
{
    struct rlimit limit;
    struct stat tasks; /* has two links, and one for each thread */
    if (getrlimit(RLIMIT_NPROC, &limit) == 0 && stat("/proc/self/task", &tasks) == 0 &&
        tasks.st_nlink - 2 >= limit.rlim_cur)
        return EAGAIN;
    create_fn *create = (create_fn *)dlsym(RTLD_NEXT, "pthread_create");
    return create(thread, attributes, run, data);
}
