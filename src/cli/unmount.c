/* `floefs unmount`. */
#include "base/fd.h"
#include "base/log.h"
#include "src/cli/commands.h"
#include "src/cli/mounts.h"
#include "src/cli/target.h"
#include "src/replica/control.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/syscall.h>

/* A daemon still there after this long may be kept by a copy of its mount in
 * another namespace, and is told to stop. */
#define GRACE_MS 1000

static int open_daemon(const char *cache_folder)
{
    g_auto(floe_fd) connection = floe_control_connect(cache_folder, NULL);
    pid_t daemon = connection >= 0 ? floe_control_peer(connection) : 0;
    return daemon > 0 ? (int)syscall(SYS_pidfd_open, daemon, 0) : -1;
}

static void wait_for_exit(int daemon)
{
    struct pollfd gone = {daemon, POLLIN, 0};
    if (poll(&gone, 1, GRACE_MS) > 0)
        return;
    syscall(SYS_pidfd_send_signal, daemon, SIGTERM, NULL, 0);
    TEMP_FAILURE_RETRY(poll(&gone, 1, -1));
}

/* For a daemon that cannot be seen from here: it lets go of its cache last. */
static void wait_for_cache(const char *cache_folder)
{
    g_auto(floe_fd) folder = open(cache_folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0)
        flock(folder, LOCK_SH);
}

enum floe_exit floe_command_unmount(const floe_options *options)
{
    g_autofree char *mountpoint = floe_mountpoint_resolve(options->operands->pdata[0]);
    if (!floe_mountpoint_is_floefs(mountpoint)) {
        floe_log("%s is not a floefs mountpoint; floefs status lists them", mountpoint);
        return FLOE_EXIT_FAILED;
    }
    g_autofree char *cache_folder = floe_mount_cache_folder(mountpoint);
    g_auto(floe_fd) daemon = cache_folder ? open_daemon(cache_folder) : -1;
    g_autoptr(GError) error = NULL;
    if (!floe_mountpoint_unmount(mountpoint, floe_mountpoint_is_dead(mountpoint), &error))
        return floe_command_fail(error);
    if (daemon >= 0)
        wait_for_exit(daemon);
    else if (cache_folder)
        wait_for_cache(cache_folder);
    return FLOE_EXIT_DONE;
}
