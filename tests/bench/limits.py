"""Physical limits: how long the link or the disk takes over the same bytes, doing nothing else."""

import mmap
import os
import time

from bench import measure
from bench.link import ROUND_TRIP_MS
from bench.row import Figure
from harness.loopback import HOST
from harness.s3 import BUCKET, key_of

DISK_TRIES = 3
PIECE_COUNTS = (16, 32, 64)
MIN_PIECE_BYTES = 256 * 1024
MAX_CONNECTIONS = 256
WRITE_BYTES = 16 * 2**20


def pieces(ranges, count):
    """The link caps each connection, so a range arrives soonest in pieces."""
    step = max(MIN_PIECE_BYTES, sum(length for _, _, length in ranges) // count)
    for uri, offset, length in ranges:
        for start in range(offset, offset + length, step):
            yield uri, start, min(start + step, offset + length) - 1


def curl_transfer(rig, uri, first, last):
    address = {"Bucket": BUCKET, "Key": key_of(uri)}
    url = rig.server.client.generate_presigned_url("get_object", address)
    return (
        f'url = "{url}"\nrange = {first}-{last}\nconnect-to = "::{HOST}:{rig.link.port}"\n'
        f"output = {os.devnull}\nfail\n"
    )


def seconds_to_fetch(rig, transfers):
    config = rig.scratch / "curl.conf"
    config.write_text("next\n".join(curl_transfer(rig, *each) for each in transfers))
    parallel = ["--parallel", "--parallel-immediate", "--parallel-max", str(MAX_CONNECTIONS)]
    command = ["curl", "--no-progress-meter", "--fail-early", *parallel, "--config", config]
    return measure.time_command(command, rig.environment()).seconds


def link(rig, ranges, round_trips=0):
    """curl asks for every (URI, offset, length) at once, after `round_trips`, and keeps nothing."""
    if rig.alone:
        return None
    best = min(seconds_to_fetch(rig, pieces(ranges, count)) for count in PIECE_COUNTS)
    return Figure("link", best + round_trips * ROUND_TRIP_MS / 1000)


def seconds_to_store(path, size):
    block = mmap.mmap(-1, WRITE_BYTES)  # Aligned, as O_DIRECT demands.
    block.write(os.urandom(WRITE_BYTES))
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    try:
        start = time.monotonic()
        written = sum(os.write(descriptor, block) for _ in range(0, size, WRITE_BYTES))
        os.fsync(descriptor)
        return (time.monotonic() - start) * size / written
    finally:
        os.close(descriptor)
        path.unlink()


def durable_copy(rig, ranges):
    """The slower of the link and the disk, to which one file is written past the page cache."""
    if rig.alone:
        return None
    size = sum(length for _, _, length in ranges)
    tries = [seconds_to_store(rig.scratch / "disk", size) for _ in range(DISK_TRIES)]
    disk, wire = Figure("disk", min(tries)), link(rig, ranges)
    print(f"  limits: link {wire.value:.2f} s, disk {disk.value:.2f} s")
    return max(disk, wire, key=lambda figure: figure.value)
