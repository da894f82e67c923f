#include "src/cli/os/notify.h"

#include "src/base/fd.h"
#include "src/base/log.h"
#include "src/base/setting.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define READY "READY=1"

/* The protocol is this one datagram, which is not worth a dependence on libsystemd. */
void floe_notify_ready(void)
{
    const char *name = floe_variable("NOTIFY_SOCKET");
    if (!name)
        return;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(name);
    if (length >= sizeof address.sun_path) {
        floe_log_at(FLOE_LOG_WARNING, "NOTIFY_SOCKET is too long to name a socket");
        return;
    }
    memcpy(address.sun_path, name, length + 1);
    if (name[0] == '@')
        address.sun_path[0] = '\0';
    g_auto(floe_fd) session = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (session < 0 || sendto(session, READY, strlen(READY), 0, (struct sockaddr *)&address,
                              offsetof(struct sockaddr_un, sun_path) + length) < 0)
        floe_log_at(FLOE_LOG_WARNING, "cannot signal readiness at %s: %s", name, strerror(errno));
}
