"""Readers that scan without pause see only committed states, and never an earlier one."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import audit, tables, upkeep, versions
from harness.downloads import INSTALL_TIMEOUT_S
from harness.waiting import wait_until
from harness.watch import OFTEN

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)

COMMITS = 200
CYCLE = 25
KEPT_SNAPSHOTS = 4
MAX_SCANS = 10_000
PAUSE_S = 0.3


class Reader:
    def __init__(self, pool, scan, done):
        self.scans = []
        self._future = pool.submit(self._loop, scan, done)

    def _loop(self, scan, done):
        while not done.wait(PAUSE_S) and len(self.scans) < MAX_SCANS:
            self.scans.append(tuple(sorted(scan())))

    def has_seen_one_of(self, states):
        if self._future.done():
            self._future.result()
        return self.scans and self.scans[-1] in states


def wait_for_readers(readers, states):
    wait_until(lambda: all(r.has_seen_one_of(states) for r in readers), "the readers", timeout_s=60)


def write(primary, readers, states, collect):
    generator = random.Random(1)
    for commit in range(1, COMMITS + 1):
        ids = list(states[-1])
        if commit % CYCLE == 0:
            # As any owner must, this one spares the snapshots that queries are running on.
            wait_for_readers(readers, states[-2:])
            assert upkeep.expire(primary, KEPT_SNAPSHOTS)
            collect()
        elif commit % 8 == 0:
            upkeep.compact(primary)
        elif commit % 8 == 2:
            primary.iceberg.delete(f"id = {ids.pop(generator.randrange(len(ids)))}")
        else:
            primary.iceberg.append(tables.events(commit * 10, 3))
            ids += range(commit * 10, commit * 10 + 3)
        states.append(tuple(ids))


def test_every_scan_is_a_committed_state_and_none_goes_back(spark_session, floefs, local_warehouse):
    primary = local_warehouse.write("db/t", tables.events(0, 10))
    mount = floefs.mount(upkeep.catalog_source(local_warehouse), *OFTEN)
    folder = mount.path / "db/t"
    spark_session.add_catalog(
        "busy", {"type": "hadoop", "warehouse": f"file://{mount.path}", "cache-enabled": "true"}
    )

    def with_spark():
        spark_session.sql("REFRESH TABLE busy.db.t")
        return [row["id"] for row in spark_session.sql("SELECT id FROM busy.db.t")]

    scans = [with_spark, lambda: audit.ids(folder)]
    states = [tuple(range(10))]
    done = threading.Event()
    with ThreadPoolExecutor(len(scans)) as pool:
        readers = [Reader(pool, scan, done) for scan in scans]
        try:
            write(primary, readers, states, lambda: floefs.succeed("gc", mount.path))
            wait_for_readers(readers, states[-1:])
        finally:
            done.set()

    assert states[-1] == tuple(sorted(row["id"] for row in primary.rows()))
    for reader in readers:
        assert set(reader.scans) <= set(states)
        order = [states.index(scan) for scan in reader.scans]
        assert order == sorted(order)
        assert len(set(order)) >= COMMITS // CYCLE
    floefs.succeed("wait", mount.path, "--complete")
    assert versions.numbers(folder) == list(range(1, versions.hint(folder) + 1))
