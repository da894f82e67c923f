"""Over a faulty link each read gives the right bytes or EIO, and the copy ends once it heals."""

import contextlib
import errno
import io
import itertools
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pyarrow.parquet as pq
import pytest

from harness import tables
from harness.aws_keys import KeyServer, signed_with
from harness.proxy import Fault
from harness.soak import IS_SOAK
from harness.traffic import is_data_fetch, is_fetch, is_fetch_of
from harness.waiting import wait_until
from harness.watch import OFTEN

TIMEOUT_S = 3
# The kernel repeats a failed read, which must not cost a second timeout. The rest of the margin is
# for a busy machine.
MAX_WAIT_S = 1.8 * TIMEOUT_S
FILE_BYTES = 1_500_000
MIDDLE = FILE_BYTES // 2


def shifted(first=0, last=0, size=0):
    """Adds to the three numbers of a Content-Range."""

    def change(header):
        if not header:
            return None
        numbers = zip(re.findall(r"\d+", header), (first, last, size), strict=False)
        return "bytes {}-{}/{}".format(*(int(number) + step for number, step in numbers))

    return {"Content-Range": change}


def faults_for(contents):
    """Each kind by name. None of them lets a single byte through that could be used."""
    no_range = {"Content-Range": None}
    return {
        "reset": Fault(share=0, ending="reset"),
        "hang-up": Fault(share=0, ending="close"),
        "stall": Fault(stall=True),
        "stall after the headers": Fault(share=0, ending="stall"),
        "500": Fault(error=(500, "InternalError")),
        "503": Fault(error=(503, "SlowDown")),
        "200 with the whole": Fault(status=200, headers=no_range, body=lambda r: contents[r.uri]),
        "200 with the range": Fault(status=200, headers=no_range),
        "200 with a login page": Fault(status=200, headers=no_range, body=lambda _: b"<html>"),
        "no Content-Range": Fault(headers=no_range),
        "another range": Fault(headers=shifted(1, 1)),
        "shorter range": Fault(headers=shifted(last=-1, size=-1)),
        "larger size": Fault(headers=shifted(size=1)),
        "smaller size": Fault(headers=shifted(size=-1)),
    }


@dataclass
class Table:
    primary: tables.Primary
    contents: dict  # Of every object, by URI.

    def path(self, mount, uri):
        return mount.path / self.primary.relative(uri)

    def read(self, mount, uri, offset, size):
        """Checks the bytes, or returns False for EIO."""
        try:
            os.listdir(mount.path / "data")
            with open(self.path(mount, uri), "rb") as stream:
                stream.seek(offset)
                got = stream.read(size)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return False
        # Comparing first keeps pytest from rendering the difference.
        is_right = got == self.contents[uri][offset : offset + size]
        assert is_right, f"wrong bytes in {uri} from {offset}"
        return True

    def assert_converges(self, floefs, mount, proxy, cache="cache"):
        proxy.heal()
        wait_until(lambda: floefs.run("prefetch", mount.path).returncode == 0, "a whole copy")
        mount.unmount()
        proxy.cut()
        mount = floefs.mount(self.primary.uri, at=mount.path.name, cache=cache)
        assert mount.status()["offline_ready"]
        for uri in self.primary.data_files():
            assert self.path(mount, uri).stat().st_size == len(self.contents[uri])
            assert self.read(mount, uri, 0, 2 * FILE_BYTES)


@pytest.fixture(scope="module")
def table(s3, shared_warehouse):
    """One data file for each kind of fault."""
    files = [tables.noise(FILE_BYTES // 32, 4, seed) for seed in range(len(faults_for({})))]
    primary = shared_warehouse.create("db/faulty", files[0].schema)
    uris = [f"{primary.uri}/data/{index}.parquet" for index in range(len(files))]
    for uri, rows in zip(uris, files, strict=True):
        stream = io.BytesIO()
        pq.write_table(rows, stream, compression="none", use_dictionary=False)
        # In one part, as a test puts it back, and so with the same ETag.
        s3.put(uri, stream.getvalue())
    primary.iceberg.add_files(uris)
    return Table(primary, {uri: s3.get(uri) for uri in s3.sizes(primary.uri)})


def test_lasting_fault_gives_eio_in_time_and_leaves_no_trace(floefs, proxy, table):
    """Polls succeed meanwhile, so the store never counts as down."""
    options = ("--no-background", "--timeout", f"{TIMEOUT_S}s", *OFTEN)
    mounts = {
        name: floefs.mount(table.primary.uri, *options, at=name, cache=f"{name}-cache")
        for name in ("size-unknown", "size-known")
    }
    for mount in mounts.values():
        os.listdir(mount.path / "data")
    faults = faults_for(table.contents)
    uris = dict(zip(faults, table.primary.data_files(), strict=True))
    for kind, uri in uris.items():
        table.path(mounts["size-known"], uri).stat()
        proxy.add(replace(faults[kind], when=is_fetch_of(uri)))

    def outcome(case):
        name, kind = case
        start = time.monotonic()
        was_read = table.read(mounts[name], uris[kind], MIDDLE, 4096)
        return "read" if was_read else "EIO" if time.monotonic() - start < MAX_WAIT_S else "late"

    cases = list(itertools.product(mounts, faults))
    with ThreadPoolExecutor(len(cases)) as pool:
        outcomes = dict(zip(cases, pool.map(outcome, cases), strict=True))
    assert outcomes == dict.fromkeys(cases, "EIO")
    for name, mount in mounts.items():
        table.assert_converges(floefs, mount, proxy, cache=f"{name}-cache")


def test_passing_fault_in_the_first_reply_is_not_believed(floefs, proxy, table):
    faults = faults_for(table.contents)
    for fault, uri in zip(faults.values(), table.primary.data_files(), strict=True):
        if not (fault.stall or fault.ending == "stall"):
            proxy.add(replace(fault, when=is_fetch_of(uri), times=2))
    mount = floefs.mount(table.primary.uri, "--no-background")
    mount.prefetch()
    table.assert_converges(floefs, mount, proxy)


def test_reply_that_calls_a_file_all_but_empty_is_not_served(floefs, s3, proxy, events):
    """The files are small, so that the first request for each starts at byte 0."""
    no_range = {"Content-Range": None}
    faults = [
        Fault(error=(416, "InvalidRange")),
        Fault(status=200, headers=no_range, body=lambda _: b""),
        Fault(status=200, headers=no_range, body=lambda _: b"\n"),
    ]
    table = Table(events, {uri: s3.get(uri) for uri in events.data_files()})
    uris = events.data_files()[: len(faults)]
    for fault, uri in zip(faults, uris, strict=True):
        proxy.add(replace(fault, when=is_fetch_of(uri)))
    mount = floefs.mount(events.uri, "--no-background")
    os.listdir(mount.path / "data")
    mount.remount("--no-background", "--timeout", "1s", *OFTEN)
    for uri in uris:
        assert not table.read(mount, uri, 0, 4096)
    table.assert_converges(floefs, mount, proxy)


def test_break_after_the_last_byte_asks_for_nothing_more(floefs, proxy, table):
    """With no Content-Length, only the hang-up ends a body, and a reset makes that a failure."""
    fault = proxy.add(Fault(is_data_fetch, headers={"Content-Length": None}, ending="reset"))
    mount = floefs.mount(table.primary.uri, "--no-background")
    mount.prefetch()
    assert fault.hits > 0
    for request in proxy.requests(is_data_fetch):
        first, last = map(int, re.findall(r"\d+", request.headers["range"]))
        assert first <= last
    table.assert_converges(floefs, mount, proxy)


def test_object_replaced_in_mid_transfer_is_never_mixed(floefs, s3, proxy, table):
    uri = table.primary.data_files()[0]
    mount = floefs.mount(table.primary.uri, "--no-background")
    os.listdir(mount.path / "data")
    table.path(mount, uri).stat()
    fault = proxy.add(Fault(is_fetch_of(uri), times=1, share=0.5, ending="stall"))
    with ThreadPoolExecutor() as pool:
        whole = pool.submit(table.read, mount, uri, 0, 2 * FILE_BYTES)
        wait_until(lambda: fault.hits and proxy.requests(is_fetch_of(uri))[-1].status, "a reply")
        with replaced(s3, table, uri):
            proxy.heal()
            assert not whole.result()
    table.assert_converges(floefs, mount, proxy)


@contextlib.contextmanager
def replaced(s3, table, uri):
    """Other bytes of the same size stand in the object's place for a while."""
    s3.put(uri, table.contents[uri][::-1])
    try:
        yield
    finally:
        s3.put(uri, table.contents[uri])


class Weather:
    """Spells of faults, each of a few kinds and with its own odds, up to a storm's certainty."""

    def __init__(self, rng, s3, proxy, table, keys):
        self.rng, self.s3, self.proxy, self.table, self.keys = rng, s3, proxy, table, keys
        self.known_uris = []  # Those whose first version the mount has seen.
        self.suffered = []

    @contextlib.contextmanager
    def spell(self):
        rng = self.rng
        odds = rng.choice((0.1, 0.3, 0.6, 1))
        for fault in rng.sample(list(faults_for(self.table.contents).values()), rng.randint(1, 4)):
            self._add(fault, odds, rng.random() if fault.ending else 1)
        if self.keys.issued and rng.random() < 0.3:
            self.proxy.fail(400, "ExpiredToken", signed_with(self.keys.issued[-1]))
        victim = self.known_uris and rng.random() < 0.3 and rng.choice(self.known_uris)
        with replaced(self.s3, self.table, victim) if victim else contextlib.nullcontext():
            yield
        self.proxy.heal()

    def _add(self, fault, odds, share):
        dice = type(self.rng)(self.rng.random())
        hits_listings = not (fault.body or fault.headers)

        def when(request):
            return (hits_listings or is_fetch(request)) and dice.random() < odds

        self.suffered.append(self.proxy.add(replace(fault, when=when, share=share)))


@pytest.mark.parametrize("run", range(24 if IS_SOAK else 1))
def test_mixed_faults_never_give_a_wrong_byte(floefs, minio, proxy, table, rng, run):
    uris = table.primary.data_files()
    with KeyServer(minio) as keys, ThreadPoolExecutor(8) as pool:
        keys.lead_here(floefs, "container")
        copier = ("--bwlimit", "4M") if run % 2 else ("--no-background",)
        mount = floefs.mount(table.primary.uri, "--no-background")
        mount.remount("--timeout", "1s", *copier, *OFTEN)
        floefs.succeed("wait", mount.path)
        weather = Weather(rng, minio, proxy, table, keys)
        for _ in range(8 if IS_SOAK else 4):
            reads = [
                (rng.choice(uris), rng.randrange(FILE_BYTES), rng.choice((1, 5000, 300_000)))
                for _ in range(8)
            ]
            with weather.spell():
                copy = rng.random() < 0.15 and floefs.start("prefetch", mount.path)
                results = list(pool.map(lambda read: table.read(mount, *read), reads, timeout=60))
            weather.known_uris += [read[0] for read, ok in zip(reads, results, strict=True) if ok]
            if copy:
                copy.communicate(timeout=60)
                assert copy.returncode in (0, 1)
        assert sum(fault.hits for fault in weather.suffered) > 0
        table.assert_converges(floefs, mount, proxy)
