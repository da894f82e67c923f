/* Readiness, for a service manager such as systemd with Type=notify. */
#pragma once

/* Says READY=1 at $NOTIFY_SOCKET, if that is set. A failure is only logged. */
void floe_notify_ready(void);
