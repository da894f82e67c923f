"""What every benchmark runs on: MinIO, whose tables stay between runs, behind the slow link."""

import contextlib
import fcntl
import os
import resource
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import link
from harness.driver import binary_under_test
from harness.environment import clean_environment
from harness.s3 import Minio, client_environment

BUILD = Path(__file__).parents[2] / "build"
WORK = BUILD / "bench"  # Checkouts may share it, by a symbolic link.
PROGRAMS = BUILD / "bench-programs"


@dataclass
class Rig:
    floefs: Path
    passthrough_floefs: Path  # Built with a libfuse that has kernel passthrough.
    server: Minio  # Reached directly, for setting up.
    link: link.Link  # The way to the same server for whatever is measured.
    scratch: Path  # On the build's disk, as syncing to a tmpfs would cost nothing.
    alone: bool  # Whether to measure nothing but floefs.

    @property
    def endpoint(self):
        return self.link.endpoint

    def environment(self):
        return clean_environment(self.scratch) | client_environment(self.endpoint)

    def peers(self, *names):
        """Those of `names` that are to run."""
        return [] if self.alone else list(names)


@contextlib.contextmanager
def exclusive(folder):
    """Two servers on one folder would damage it, and two benchmarks each other's figures."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another benchmark to leave {folder}", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


@contextlib.contextmanager
def assemble(alone):
    # The link takes four descriptors a connection, and a tuned peer opens hundreds.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    passthrough = Path(os.environ["FLOEFS_PASSTHROUGH"]).resolve()
    with (
        exclusive(WORK.resolve()) as work,
        Minio(work / "minio") as server,
        link.start(PROGRAMS / "link", server.port) as slow_link,
        tempfile.TemporaryDirectory(prefix="scratch-", dir=work) as scratch,
    ):
        yield Rig(binary_under_test(), passthrough, server, slow_link, Path(scratch), alone)
