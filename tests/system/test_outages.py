"""A failing store costs a retry or an error, never wrong bytes or a hang."""

import errno
import os
import time

import pytest

from harness import kernel, served
from harness.engines import read_rows
from harness.traffic import is_data_fetch, is_fetch, is_listing
from harness.waiting import wait_until

EIO = os.strerror(errno.EIO)
TIMEOUT_S = 3
# The kernel repeats a failed read, which must not cost a second timeout. The rest of the margin is
# for a busy machine.
MAX_WAIT_S = 1.8 * TIMEOUT_S


@pytest.fixture
def mount(floefs, events):
    """A mount that knows its data files, and holds none."""
    mount = floefs.mount(events.uri, "--no-background", "--timeout", f"{TIMEOUT_S}s")
    assert list((mount.path / "data").iterdir())
    return mount


@pytest.mark.parametrize("outage", ["cut", "stall"])
def test_miss_gets_eio_in_time_while_cached_reads_carry_on(mount, proxy, events, outage):
    cached_uri, absent_uri = events.data_files()[:2]
    cached = mount.path / events.relative(cached_uri)
    cached.read_bytes()
    getattr(proxy, outage)()

    start = time.monotonic()
    with pytest.raises(OSError, match=EIO):
        (mount.path / events.relative(absent_uri)).read_bytes()
    assert time.monotonic() - start < MAX_WAIT_S

    with cached.open("rb") as stream:
        # Dropping the page cache makes floefs answer, rather than the kernel.
        kernel.drop_pages(stream)
        assert stream.read() == events.read(cached_uri)


def test_hole_in_a_partly_local_file_is_eio_not_zeros(floefs, proxy, big):
    mount = floefs.mount(big.uri, "--no-background", "--timeout", f"{TIMEOUT_S}s")
    (path,) = (mount.path / "data").iterdir()
    assert served.read_range(path, 0, 4) == b"PAR1"
    proxy.cut()
    with pytest.raises(OSError, match=EIO):
        served.read_range(path, 70_000_000, 4096)


def test_reads_recover_when_the_store_returns(mount, proxy, events):
    uri = events.data_files()[0]

    def try_read():
        try:
            return (mount.path / events.relative(uri)).read_bytes()
        except OSError:
            return None

    proxy.cut()
    assert try_read() is None
    proxy.heal()
    assert wait_until(try_read, "a read to succeed") == events.read(uri)


def test_prefetch_with_the_store_down_exits_1(floefs, mount, proxy):
    proxy.cut()
    result = floefs.run("prefetch", mount.path)
    assert result.returncode == 1
    assert result.stderr.startswith("floefs: ")
    assert not mount.status()["offline_ready"]


@pytest.mark.parametrize("when", [is_listing, is_fetch, is_data_fetch], ids=lambda f: f.__name__)
def test_503_is_retried(floefs, proxy, events, when):
    fault = proxy.fail(503, "SlowDown", when, times=2)
    mount = floefs.mount(events.uri, "--no-background")
    assert read_rows(mount.path) == events.rows()
    assert fault.hits == 2


@pytest.mark.parametrize("when", [is_listing, is_fetch, is_data_fetch], ids=lambda f: f.__name__)
def test_truncated_body_is_retried(floefs, proxy, events, when):
    fault = proxy.truncate(when, times=2)
    mount = floefs.mount(events.uri, "--no-background")
    assert read_rows(mount.path) == events.rows()
    assert fault.hits == 2


def test_large_file_is_whole_after_truncated_transfers(floefs, proxy, big):
    (uri,) = big.data_files()
    fault = proxy.truncate(is_data_fetch, times=3)
    mount = floefs.mount(big.uri, "--no-background")
    mount.prefetch()
    assert fault.hits == 3
    # Comparing first keeps pytest from rendering a difference of 100 MB.
    is_identical = (mount.path / big.relative(uri)).read_bytes() == big.read(uri)
    assert is_identical


def test_local_primary_that_hangs_gives_eio_in_time(floefs, events):
    """A stopped mount stands in for a dead NFS server."""
    primary = floefs.mount(events.uri, at="primary", cache="primary-cache")
    (daemon,) = floefs.processes()
    # It makes its rewrites now, when their syncs count against no timeout.
    served.recorded_paths(primary.path)
    mount = floefs.mount(primary.path, "--no-background", "--timeout", f"{TIMEOUT_S}s")
    # Listing looks no file up, and so fetches none.
    path = next((mount.path / "data").glob("*/*"))

    try:
        with kernel.stopped(daemon):
            start = time.monotonic()
            with pytest.raises(OSError, match=EIO):
                path.read_bytes()
            assert time.monotonic() - start < MAX_WAIT_S
    finally:
        mount.unmount()
