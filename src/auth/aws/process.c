#include "src/auth/aws/process.h"

#include "src/auth/aws/reply.h"
#include "src/base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#define MAX_OUTPUT_BYTES (1 << 20)
#define TICK_MS 10

/* In a process group of its own, so that its children can be killed with it, and free
 * of our blocked and ignored signals. */
static void set_attributes(posix_spawnattr_t *attributes)
{
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(attributes);
    posix_spawnattr_setsigmask(attributes, &none);
    posix_spawnattr_setsigdefault(attributes, &all);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                             POSIX_SPAWN_SETSIGDEF);
}

static void set_files(posix_spawn_file_actions_t *files, const char *folder, int output_fd)
{
    posix_spawn_file_actions_init(files);
    posix_spawn_file_actions_addopen(files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(files, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(files, STDERR_FILENO + 1);
    if (access(folder, X_OK) == 0)
        posix_spawn_file_actions_addchdir_np(files, folder);
}

static bool spawn(const floe_aws_config *config, const char *command, int output_fd, pid_t *child,
                  GError **error)
{
    g_auto(GStrv) words = NULL;
    if (!g_shell_parse_argv(command, NULL, &words, NULL))
        return floe_fail(error, EINVAL, "credential_process is empty, or leaves a quote open");
    g_autofree char *program =
        strchr(words[0], '/') ? floe_aws_path(config, words[0]) : g_strdup(words[0]);
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t files;
    set_attributes(&attributes);
    set_files(&files, config->folder, output_fd);
    int code = posix_spawnp(child, program, &files, &attributes, words, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return code == 0 ||
           floe_fail(error, code, "cannot start credential_process: %s", strerror(code));
}

/* Reads what there is, waiting this long for more. */
static void drain(int fd, int wait_ms, GByteArray *output)
{
    uint8_t chunk[4096];
    struct pollfd pipe = {.fd = fd, .events = POLLIN};
    for (; output->len <= MAX_OUTPUT_BYTES && poll(&pipe, 1, wait_ms) > 0; wait_ms = 0) {
        ssize_t size = read(fd, chunk, sizeof chunk);
        if (size <= 0)
            return;
        g_byte_array_append(output, chunk, (guint)size);
    }
}

static bool may_go_on(const struct floe_aws_search *search, const GByteArray *output,
                      GError **error)
{
    if (output->len > MAX_OUTPUT_BYTES)
        return floe_fail(error, EFBIG, "credential_process prints over 1 MiB");
    return (floe_now_ms() < search->deadline_ms && !*search->stopping) ||
           floe_fail(error, EHOSTDOWN,
                     "credential_process does not end; it cannot ask for input, and may need a "
                     "longer --timeout");
}

/* One that has become another user's, as under sudo, cannot be killed and is not waited for. */
static void end_child(pid_t child)
{
    kill(-child, SIGKILL);
    if (kill(child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
}

/* It is the exit that counts, not the pipe's end, which an agent that it starts may hold. */
static bool collect(const struct floe_aws_search *search, pid_t child, int fd, GByteArray *output,
                    GError **error)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (!may_go_on(search, output, error)) {
            end_child(child);
            return false;
        }
        drain(fd, TICK_MS, output);
    }
    drain(fd, 0, output);
    return status == 0 ||
           floe_fail(error, EACCES, "credential_process ends with %s %d; run it to see why",
                     WIFEXITED(status) ? "exit code" : "signal",
                     WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

floe_credentials *floe_process_credentials(const struct floe_aws_search *search,
                                           const char *command, GError **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        floe_fail_errno(error, "cannot start credential_process");
        return NULL;
    }
    /* With the writing end open here too, poll waits instead of reporting a hang-up. */
    g_auto(floe_fd) reading = ends[0];
    g_auto(floe_fd) writing = ends[1];
    g_autoptr(GByteArray) output = g_byte_array_new();
    pid_t child;
    if (!spawn(search->config, command, writing, &child, error) ||
        !collect(search, child, reading, output, error))
        return NULL;
    floe_credentials *credentials =
        floe_aws_credentials_from_json(floe_span_of_array(output), error);
    g_prefix_error(error, "credential_process: ");
    return credentials;
}
