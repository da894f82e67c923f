"""Real engines read the primary's rows from a mount."""

import pytest

from harness import tables
from harness.engines import ENGINES, read_rows


@pytest.mark.parametrize("engine", ENGINES)
def test_cold_mount_gives_the_primarys_rows(floefs, events, engine):
    mount = floefs.mount(events.uri, "--no-background")
    assert read_rows(mount.path, engine) == events.rows()


def test_older_snapshot_gives_its_own_rows(floefs, events):
    oldest = events.iceberg.snapshots()[0].snapshot_id
    mount = floefs.mount(events.uri, "--no-background")
    assert read_rows(mount.path, snapshot_id=oldest) == events.rows(oldest)


def test_table_without_a_snapshot_is_empty_and_complete(floefs, warehouse):
    primary = warehouse.create("db/empty", tables.events(0).schema)
    mount = floefs.mount(primary.uri)
    mount.prefetch()
    assert read_rows(mount.path, "pyiceberg") == []
    assert mount.status()["offline_ready"]
