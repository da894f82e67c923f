"""Only what is read is fetched, and only once."""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

from harness.engines import plan_scan
from harness.served import read_range
from harness.traffic import is_data_fetch, is_fetch
from harness.waiting import wait_until

BLOCK = 64 * 1024
MIDDLE = 800 * BLOCK


@pytest.fixture(scope="module")
def content(big):
    return big.read(big.data_files()[0])


@pytest.fixture
def big_file(floefs, big):
    """The 100 MB file in a cold mount, with its manifest read as an engine would have."""
    mount = floefs.mount(big.uri, "--no-background")
    (path,) = (mount.path / "data").iterdir()
    return path


def covers(request, offset, size):
    if request.range is None:
        return True
    first, last = request.range.removeprefix("bytes=").split("-")
    if not first:
        return offset >= size - int(last)
    return int(first) <= offset <= int(last or size)


def test_planning_a_scan_fetches_no_data_file(floefs, proxy, events):
    mount = floefs.mount(events.uri, "--no-background")
    assert len(plan_scan(mount.path)) == len(events.data_files())
    assert proxy.requests(is_fetch)
    assert proxy.requests(is_data_fetch) == []


def test_reading_a_footer_fetches_under_1_mib_of_100_mb(floefs, proxy, big_file):
    assert big_file.stat().st_size >= 100_000_000
    with big_file.open("rb") as stream:
        assert pq.read_metadata(stream).num_rows == 800_000

    # Unmounting first counts any read-ahead that the footer set off.
    floefs.succeed("unmount", big_file.parents[1])
    assert 0 < proxy.body_bytes(is_data_fetch) < 1024 * 1024


def test_32_readers_of_one_cold_block_cause_one_fetch(proxy, big_file, content):
    def wants_the_block(request):
        return is_data_fetch(request) and covers(request, MIDDLE, len(content))

    # The page cache would merge the readers before floefs saw them; O_DIRECT sends it all 32.
    def read_directly(descriptor):
        with mmap.mmap(-1, 4096) as aligned:
            return aligned[: os.preadv(descriptor, [aligned], MIDDLE)]

    descriptors = [os.open(big_file, os.O_RDONLY | os.O_DIRECT) for _ in range(32)]
    stall = proxy.stall(wants_the_block)
    with ThreadPoolExecutor(len(descriptors)) as pool:
        try:
            reads = [pool.submit(read_directly, descriptor) for descriptor in descriptors]
            wait_until(lambda: stall.hits and all(r.running() for r in reads), "32 blocked reads")
        finally:
            proxy.heal()
    for descriptor in descriptors:
        os.close(descriptor)

    assert [read.result() for read in reads] == [content[MIDDLE : MIDDLE + 4096]] * 32
    assert len(proxy.requests(wants_the_block)) == 1


def test_scattered_reads_return_the_primarys_bytes(big_file, content):
    end = len(content)
    ranges = [(MIDDLE - 1, 2), (0, 4), (end - 10, 100), (end, 1), (7 * BLOCK + 3, 40 * BLOCK)]
    for offset, size in ranges:
        assert read_range(big_file, offset, size) == content[offset : offset + size]


def test_blocks_that_were_read_stay_pinned_across_a_remount(floefs, proxy, big, big_file, content):
    read_range(big_file, MIDDLE, BLOCK)
    floefs.succeed("unmount", big_file.parents[1])
    proxy.cut()

    floefs.mount(big.uri, "--no-background", "--timeout", "2s")
    assert read_range(big_file, MIDDLE, 4096) == content[MIDDLE : MIDDLE + 4096]


def test_a_read_over_an_absent_and_a_rotten_block_fetches_both(floefs, big, big_file, content):
    read_range(big_file, MIDDLE, 4096)
    floefs.succeed("unmount", big_file.parents[1])
    cached = max(floefs.cache.glob("objects/*/*"), key=lambda path: path.stat().st_size)
    with cached.open("r+b") as file:
        file.seek(MIDDLE)
        file.write(b"harm")

    floefs.mount(big.uri, "--no-background")
    # The kernel would repeat a failed read of the page cache, and so hide the failure.
    with (
        open(os.open(big_file, os.O_RDONLY | os.O_DIRECT), "rb") as file,
        mmap.mmap(-1, 8192) as aligned,
    ):
        assert os.preadv(file.fileno(), [aligned], MIDDLE - 4096) == 8192
        assert aligned[:] == content[MIDDLE - 4096 : MIDDLE + 4096]
