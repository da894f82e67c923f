"""Small file systems that can really fill up."""

import contextlib
import errno
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.downloads import need_debian_packages
from harness.prerequisites import missing

KINDS = ["tmpfs", "ext4"]


@dataclass
class Disk:
    path: Path
    image: Path | None

    def free_bytes(self):
        return shutil.disk_usage(self.path).free

    def fill(self, leave=0):
        """Takes all the space, as a neighbour might, and then gives `leave` bytes back."""
        # ext4 gives back what it had set aside for a file's bookkeeping once that is synced.
        files = []
        while self.free_bytes() > 0:
            assert len(files) < 10, "the disk does not fill up"
            descriptor, name = tempfile.mkstemp(prefix="neighbour", dir=self.path)
            files.append(name)
            with open(descriptor, "wb", buffering=0) as file:
                for size in (1 << 20, 4096):
                    while grow(file, size):
                        pass
                os.fsync(file.fileno())
        if leave:
            os.truncate(files[0], os.path.getsize(files[0]) - leave)

    def make_space(self):
        for path in self.path.glob("neighbour*"):
            path.unlink()


def grow(file, size):
    try:
        return file.write(bytes(size))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        return 0


@contextlib.contextmanager
def small_disk(kind, folder, size):
    """Mounts a new file system of `size` bytes below `folder`."""
    if os.geteuid() != 0:
        missing("only root can mount a file system")
    disk = Disk(folder / "disk", None if kind == "tmpfs" else folder / "image")
    disk.path.mkdir()
    if disk.image:
        make_image(kind, disk.image, size)
        run("mount", "-o", "loop", disk.image, disk.path)
    else:
        run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk.path)
    try:
        yield disk
    finally:
        run("umount", "--lazy", disk.path)


def make_image(kind, image, size):
    """XFS, which has reflinks, takes at least 300 MiB."""
    if kind == "xfs":
        if "xfs" not in Path("/proc/filesystems").read_text().split():
            missing("this kernel has no XFS")
        if not shutil.which("mkfs.xfs"):
            need_debian_packages("xfsprogs")
    if not shutil.which(f"mkfs.{kind}") or not os.path.exists("/dev/loop-control"):
        missing(f"this test needs mkfs.{kind} and loop devices")
    if kind == "xfs":
        run("mkfs.xfs", "-q", "-m", "reflink=1", "-d", f"file,name={image},size={size}")
    else:
        run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-N", "1024", image, f"{size >> 10}k")


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=60)
