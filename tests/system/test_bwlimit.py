"""--bwlimit holds back copies, and not reads. No machine is too slow to pass."""

import time

import pytest

from harness.traffic import is_data_fetch

RATE = 2_000_000
# What may start at once, ahead of the limit.
BURST_S = 0.25


def copy_alone(floefs, medium, limit):
    floefs.succeed("prefetch", medium.uri, "--cache", floefs.cache, *limit)


def copy_in_the_background(floefs, medium, limit):
    floefs.mount(medium.uri, *limit).wait_until_offline_ready()


def prefetch_a_mount(floefs, medium, limit):
    floefs.succeed("prefetch", floefs.mount(medium.uri, "--no-background").path, *limit)


def prefetch_a_limited_mount(floefs, medium, limit):
    floefs.mount(medium.uri, "--no-background", *limit).prefetch()


@pytest.mark.parametrize(
    "copy", [copy_alone, copy_in_the_background, prefetch_a_mount, prefetch_a_limited_mount]
)
def test_a_copy_keeps_to_the_limit(floefs, proxy, medium, copy):
    start = time.monotonic()
    copy(floefs, medium, ["--bwlimit", str(RATE)])
    seconds = time.monotonic() - start

    assert proxy.body_bytes(is_data_fetch) == len(medium.read(medium.data_files()[0]))
    assert proxy.body_bytes(is_data_fetch) <= RATE * (seconds + BURST_S)


def test_reads_and_unmounting_do_not_wait_for_the_limit(floefs, medium):
    mount = floefs.mount(medium.uri, "--bwlimit", "10")
    (path,) = (mount.path / "data").iterdir()
    assert path.read_bytes() == medium.read(medium.data_files()[0])
    mount.unmount()
    floefs.wait_for_exit()


def test_a_lost_file_is_asked_for_once_and_uses_up_no_allowance(floefs, proxy, medium):
    proxy.fail(404, "NoSuchKey", is_data_fetch)
    # At this rate, the file's 49 pieces would take over two minutes.
    result = floefs.run("prefetch", medium.uri, "--cache", floefs.cache, "--bwlimit", "20000")

    assert result.returncode == 1
    assert "0.parquet" in result.stderr
    assert len(proxy.requests(is_data_fetch)) <= 2
