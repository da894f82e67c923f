"""What every benchmark runs on: MinIO, whose tables stay between runs, behind the slow link."""

import contextlib
import resource
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.driver import binary_under_test
from harness.environment import clean_environment
from harness.loopback import HOST
from harness.s3 import Minio, client_environment

ROUND_TRIP_MS = 30
BYTES_PER_S = 50_000_000


@dataclass
class Rig:
    floefs: Path
    server: Minio  # Reached directly, for setting up.
    endpoint: str  # The same server behind the link, for whatever is measured.
    scratch: Path  # On the build's disk, as syncing to a tmpfs would cost nothing.

    def environment(self):
        return clean_environment(self.scratch) | client_environment(self.endpoint)


@contextlib.contextmanager
def slow_link(program, upstream_port):
    """Runs link.c, and yields its endpoint."""
    command = [program, str(upstream_port), str(ROUND_TRIP_MS), str(BYTES_PER_S)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as link:
        try:
            yield f"http://{HOST}:{int(link.stdout.readline())}"
        finally:
            link.kill()


@contextlib.contextmanager
def assemble(work):
    # The link takes four descriptors a connection, and a tuned peer opens hundreds.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with (
        Minio(work / "minio") as server,
        slow_link(work / "link", server.port) as endpoint,
        tempfile.TemporaryDirectory(prefix="scratch-", dir=work) as scratch,
    ):
        yield Rig(binary_under_test(), server, endpoint, Path(scratch))
