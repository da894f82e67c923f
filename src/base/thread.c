#include "src/base/thread.h"

#include "src/base/error.h"
#include "src/base/log.h"

#include <sys/resource.h>
#include <unistd.h>

#define CGROUP_FOLDER "/sys/fs/cgroup"
#define MEASURE_EVERY_MS 1000
#define REFUSAL_HOLD_MS 5000
#define START_TIMEOUT_MS 2000
#define START_RETRY_US 10000

/* Like the limit itself, this belongs to the process. */
static struct {
    pthread_mutex_t lock; /* guards the rest */
    int64_t available;
    int64_t valid_until_ms;
} estimate = {.lock = PTHREAD_MUTEX_INITIALIZER};

sigset_t floe_stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signals;
}

sigset_t floe_block_stop_signals(void)
{
    sigset_t signals = floe_stop_signals(), before;
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    return before;
}

/* The number that follows `label` in a file, or -1. */
static int64_t read_number(const char *folder, const char *name, const char *label)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *text = NULL;
    const char *found = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, label) : NULL;
    if (!found)
        return -1;
    char *end;
    int64_t number = g_ascii_strtoll(found + strlen(label), &end, 10);
    return end == found + strlen(label) ? -1 : number;
}

/* The limit of every group above this one holds too. A pod's is on its containers' parent. */
static int64_t available_in_cgroup(const char *top, const char *group)
{
    int64_t available = INT_MAX;
    g_autofree char *folder = g_strconcat(top, group, NULL);
    while (strlen(folder) >= strlen(top)) {
        int64_t limit = read_number(folder, "pids.max", "");
        if (limit >= 0) {
            int64_t used = read_number(folder, "pids.current", "");
            available = MIN(available, limit - used);
        }
        *strrchr(folder, '/') = '\0';
    }
    return available;
}

/* `ulimit -u` also counts the user's other processes, which only a refusal reveals. */
static int64_t measure_available(void)
{
    int64_t available = INT_MAX;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_cur < INT_MAX)
        available = (int64_t)limit.rlim_cur - read_number("/proc/self", "status", "\nThreads:");

    g_autofree char *text = NULL;
    if (!g_file_get_contents("/proc/self/cgroup", &text, NULL, NULL))
        return available;
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        const char *group = strchr(*line, '/');
        bool is_unified = g_str_has_prefix(*line, "0::/");
        if (!is_unified && !strstr(*line, ":pids:/"))
            continue;
        int64_t in_group =
            available_in_cgroup(is_unified ? CGROUP_FOLDER : CGROUP_FOLDER "/pids", group);
        available = MIN(available, in_group);
    }
    return available;
}

int64_t floe_threads_available(void)
{
    FLOE_LOCK(&estimate.lock);
    if (floe_now_ms() >= estimate.valid_until_ms) {
        estimate.available = measure_available();
        estimate.valid_until_ms = floe_now_ms() + MEASURE_EVERY_MS;
    }
    return MAX(estimate.available, 0);
}

bool floe_thread_try(pthread_t *thread, const char *name, void *(*run)(void *), void *data)
{
    /* The first GError sets up a lock of GLib's, by means that ThreadSanitizer cannot see. */
    g_error_free(g_error_new_literal(FLOE_ERROR, 0, ""));
    sigset_t before = floe_block_stop_signals();
    bool has_started = pthread_create(thread, NULL, run, data) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started)
        pthread_setname_np(*thread, name);

    FLOE_LOCK(&estimate.lock);
    if (has_started) {
        estimate.available--;
    } else {
        estimate.available = 0;
        estimate.valid_until_ms = floe_now_ms() + REFUSAL_HOLD_MS;
    }
    return has_started;
}

pthread_t floe_thread_start(const char *name, void *(*run)(void *), void *data)
{
    int64_t deadline_ms = floe_now_ms() + START_TIMEOUT_MS;
    pthread_t thread;
    while (!floe_thread_try(&thread, name, run, data)) {
        if (floe_now_ms() >= deadline_ms) {
            floe_log("cannot start the %s thread; raise the limit on threads (ulimit -u, TasksMax "
                     "or the pod's pids limit), of which floefs needs about 16",
                     name);
            _exit(EXIT_FAILURE);
        }
        g_usleep(START_RETRY_US);
    }
    return thread;
}
