"""A folder and a port that notice any use, for proving that nothing has touched them."""

import ctypes
import os
import select
import socket

from harness.loopback import HOST

IN_ACCESS, IN_OPEN = 0x1, 0x20


class Tripwire:
    """Once tripped it stays so."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self._libc = ctypes.CDLL(None)
        self._events = self._libc.inotify_init1(os.O_CLOEXEC)

    def arm(self):
        """Call it once the folder's files are written."""
        mask = IN_ACCESS | IN_OPEN
        assert self._libc.inotify_add_watch(self._events, os.fsencode(self.folder), mask) >= 0

    def is_tripped(self):
        """Whether the folder or a file in it has been opened, or the port has had a connection."""
        watched = select.poll()
        for each in (self._events, self._listener):
            watched.register(each, select.POLLIN)
        return bool(watched.poll(0))

    def close(self):
        self._listener.close()
        os.close(self._events)
