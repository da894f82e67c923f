"""Fresh mounts of one table, by floefs or by a peer, each with an empty cache unless given one."""

import contextlib
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import peers
from harness import kernel
from harness.s3 import key_of
from harness.waiting import wait_until

EXIT_TIMEOUT_S = 30
LISTING_THREADS = 32


@dataclass
class Mount:
    path: Path  # The table's folder.
    cache: Path
    pid: int

    def list_files(self, dataset):
        """The paths of the data files, found by listing folders from the top, and not touched."""
        files = [self.path / name for name in dataset.files]
        folders = {folder for file in files for folder in file.parents}
        seen, level = set(), {self.path}
        with ThreadPoolExecutor(LISTING_THREADS) as pool:
            while level:
                found = set().union(*pool.map(lambda folder: set(folder.iterdir()), level))
                seen, level = seen | found, found & folders
        assert seen.issuperset(files), f"files are missing from {self.path}"
        return [str(path) for path in files]


def floefs(rig, uri, *options, binary=None, cache=None):
    def command(mountpoint, empty_cache):
        places = [uri, mountpoint, "--cache", cache or empty_cache]
        return [binary or rig.floefs, "mount", "-f", "--guess-version", *places, *options]

    return mounted(rig, command)


def peer(rig, uri, name):
    return mounted(rig, lambda *folders: peers.MOUNTS[name](rig.endpoint, *folders), key_of(uri))


@contextlib.contextmanager
def mounted(rig, command, table_folder=""):
    folder = Path(tempfile.mkdtemp(dir=rig.scratch))
    mountpoint, cache, log = folder / "mnt", folder / "cache", folder / "log"
    mountpoint.mkdir()
    cache.mkdir(0o700)
    with log.open("w") as output:
        daemon = subprocess.Popen(
            command(mountpoint, cache), env=rig.environment(), stdout=output, stderr=output
        )

    def is_mounted():
        assert daemon.poll() is None, f"{daemon.args[0]} has exited:\n{log.read_text()}"
        return mountpoint in kernel.mounts()

    try:
        wait_until(is_mounted, f"{daemon.args[0]} to mount")
        yield Mount(mountpoint / table_folder, cache, daemon.pid)
    finally:
        # The cache is thrown away, so there is no flush worth waiting for.
        daemon.kill()
        if mountpoint in kernel.mounts():
            subprocess.run(["fusermount3", "-uz", mountpoint], check=True)
        daemon.wait(EXIT_TIMEOUT_S)
        shutil.rmtree(folder)
