"""What a disk would hold after a power cut, by the least that POSIX promises.

Syncing a file keeps its size and bytes as they are then, whichever calls wrote them. Syncing a
folder keeps its entries. Nothing else is kept: a synced file is lost with its unsynced entry.

An image of a folder is a dict from each name to a Contents or to another image.
"""

import contextlib
import errno
import os
import stat
from dataclasses import dataclass, field

PAGE_BYTES = 4096
ZEROS = bytes(PAGE_BYTES)


@dataclass(frozen=True)
class Contents:
    size: int = 0
    pages: dict = field(default_factory=dict, repr=False)  # by offset; the rest are zeros

    @classmethod
    def read(cls, fd):
        size, pages = os.fstat(fd).st_size, {}
        for extent in extents(fd):
            for offset in extent:
                pages[offset] = os.pread(fd, PAGE_BYTES, offset).ljust(PAGE_BYTES, b"\0")
        return cls(size, {offset: page for offset, page in pages.items() if page != ZEROS})

    def with_pages_of(self, other, offsets, size):
        return Contents(size, self.pages | {at: other.pages.get(at, ZEROS) for at in offsets})

    def differences(self, other):
        offsets = sorted(self.pages.keys() | other.pages.keys())
        return [at for at in offsets if self.pages.get(at, ZEROS) != other.pages.get(at, ZEROS)]

    def write(self, fd, offsets):
        for offset in offsets:
            os.pwrite(fd, self.pages.get(offset, ZEROS)[: max(0, self.size - offset)], offset)


def extents(fd):
    """The offsets of the pages of each stretch that is not a hole."""
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = os.lseek(fd, start, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        yield range(start - start % PAGE_BYTES, end, PAGE_BYTES)


def pages_of(span):
    return range(span.start - span.start % PAGE_BYTES, span.stop, PAGE_BYTES)


def write_image(image, folder):
    for name, entry in image.items():
        if isinstance(entry, Contents):
            with open(folder / name, "xb") as file:
                file.truncate(entry.size)
                entry.write(file.fileno(), entry.pages)
        else:
            (folder / name).mkdir(0o700)
            write_image(entry, folder / name)


@dataclass(eq=False)
class Inode:
    fd: int  # held open, so that its number is not reused
    synced: Contents | dict  # a folder's is from name to Inode


class Disk:
    """Follows the tree under `folder`, all of which counts as synced at first."""

    def __init__(self, folder):
        self._inodes = {}
        self._root = self._find(folder)
        self._sync_tree(self._root)

    def close(self):
        while self._inodes:
            os.close(self._inodes.popitem()[1].fd)

    def sync(self, path, span=None):
        if not (inode := self._find(path)):
            return
        now = self._now(inode)
        if span:
            now = inode.synced.with_pages_of(now, pages_of(span), max(inode.synced.size, span.stop))
        inode.synced = now

    def fail_sync(self, path, span=None):
        """Linux marks the pages clean and may drop them, so reads then find what was there before,
        and a later sync succeeds without them."""
        inode = self._find(path)
        if inode and isinstance(inode.synced, Contents):
            now = self._now(inode)
            lost = pages_of(span) if span else now.differences(inode.synced)
            with open(f"/proc/self/fd/{inode.fd}", "r+b") as file:
                Contents(now.size, inode.synced.pages).write(file.fileno(), lost)

    def image(self, survives=None):
        """If given, survives(part) says whether each unsynced "page", "size" or "entry" is kept."""
        return self._image(self._root, survives)

    def _image(self, inode, survives):
        kept = inode.synced
        now = self._now(inode) if survives else kept
        if isinstance(kept, dict):
            entries = {
                name: (now if survives and survives("entry") else kept).get(name)
                for name in sorted(kept.keys() | now.keys())
            }
            return {name: self._image(entry, survives) for name, entry in entries.items() if entry}
        if now == kept:
            return kept
        lucky = [offset for offset in now.differences(kept) if survives("page")]
        return kept.with_pages_of(now, lucky, now.size if survives("size") else kept.size)

    def _sync_tree(self, inode):
        inode.synced = self._now(inode)
        if isinstance(inode.synced, dict):
            for entry in inode.synced.values():
                self._sync_tree(entry)

    def _now(self, inode):
        if isinstance(inode.synced, Contents):
            return Contents.read(inode.fd)
        entries = {name: self._find(name, inode.fd) for name in os.listdir(inode.fd)}
        return {name: entry for name, entry in entries.items() if entry}

    def _find(self, path, folder_fd=None):
        """None for a socket, or for what has been removed."""
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISSOCK(os.stat(path, dir_fd=folder_fd).st_mode):
                return None
            fd = os.open(path, os.O_RDONLY, dir_fd=folder_fd)
            status = os.fstat(fd)
            new = Inode(fd, {} if stat.S_ISDIR(status.st_mode) else Contents())
            inode = self._inodes.setdefault(status.st_ino, new)
            if inode is not new:
                os.close(fd)
            return inode
        return None
