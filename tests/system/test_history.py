"""--history chooses the snapshots that a full copy covers."""

import pytest

from harness import tables
from harness.engines import read_rows
from harness.traffic import is_data_fetch


@pytest.fixture(scope="module")
def overwritten(shared_warehouse):
    primary = shared_warehouse.write("db/overwritten", tables.events(0))
    primary.iceberg.overwrite(tables.events(100))
    return primary


@pytest.fixture(scope="module")
def oldest(overwritten):
    return overwritten.iceberg.snapshots()[0].snapshot_id


@pytest.mark.parametrize("options", [[], ["--history", "all"]], ids=["default", "all"])
def test_full_history_reads_offline(floefs, proxy, overwritten, oldest, options):
    mount = floefs.mount(overwritten.uri, "--no-background", *options)
    mount.prefetch()
    proxy.cut()
    assert read_rows(mount.path, snapshot_id=oldest) == overwritten.rows(oldest)


def test_current_history_copies_only_the_current_snapshot(floefs, proxy, overwritten):
    floefs.succeed("prefetch", overwritten.uri, "--cache", floefs.cache, "--history", "current")
    assert proxy.uris(is_data_fetch) == set(overwritten.data_files())


def test_current_history_still_serves_old_snapshots_on_demand(floefs, proxy, overwritten, oldest):
    mount = floefs.mount(overwritten.uri, "--history", "current")
    mount.wait_until_offline_ready()
    assert proxy.uris(is_data_fetch) == set(overwritten.data_files())
    assert read_rows(mount.path, snapshot_id=oldest) == overwritten.rows(oldest)
