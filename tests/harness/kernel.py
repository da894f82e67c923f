"""What the kernel knows about mounts and processes, asked without touching any mount."""

import contextlib
import os
import re
from pathlib import Path


def mounts():
    """The options of each mount, by mountpoint."""
    found = {}
    for line in Path("/proc/self/mounts").read_bytes().split(b"\n")[:-1]:
        _, escaped, _, options, *_ = line.split(b" ")
        path = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), escaped)
        found[Path(os.fsdecode(path))] = options.decode().split(",")
    return found


def mounts_below(folder):
    return [path for path in mounts() if path.is_relative_to(folder)]


def processes(program, folder):
    """The ids of the processes that run `program` with an argument inside `folder`."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # It has gone, or belongs to another user.
            # A rebuild during the run leaves the link ending in " (deleted)".
            if os.readlink(entry / "exe").removesuffix(" (deleted)") != str(program):
                continue
            if os.fsencode(f"{folder}/") in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found
