"""--at."""

import os
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from pyiceberg.types import StringType

from harness import audit, tables, upkeep, versions
from harness.downloads import INSTALL_TIMEOUT_S
from harness.driver import error_line
from harness.engines import read_each
from harness.traffic import is_data_fetch
from harness.waiting import wait_until
from harness.watch import snapshot_of


def time_of(primary):
    milliseconds = primary.iceberg.current_snapshot().timestamp_ms
    second = datetime.fromtimestamp(milliseconds // 1000, UTC)
    return f"{second:%Y-%m-%dT%H:%M:%S}.{milliseconds % 1000:03}Z"


@pytest.mark.timeout(INSTALL_TIMEOUT_S)
def test_engines_read_each_kind_of_point_across_a_schema_and_partition_change(
    spark_session, floefs, primary
):
    table = primary.iceberg
    first, when, early_rows = primary.snapshot_id, time_of(primary), primary.rows()
    table.manage_snapshots().create_tag(first, "early").create_branch(first, "side").commit()
    table.append(tables.events(50, 2), branch="side")
    side_rows = primary.rows(table.refs()["side"].snapshot_id)
    with table.update_schema() as schema:
        schema.add_column("region", StringType()).delete_column("amount")
    with table.update_spec() as spec:
        spec.add_identity("region")
    table.append(pa.table({"id": [99], "kind": ["buy"], "region": ["north"]}))

    # A branch has the table's schema; the other points have the one of their day.
    expected = {
        str(first): early_rows,
        when: early_rows,
        "early": early_rows,
        "side": [{"id": row["id"], "kind": row["kind"], "region": None} for row in side_rows],
    }
    folders = [
        floefs.mount(primary.uri, "--at", point, at=f"mnt{i}", cache=f"cache{i}").path
        for i, point in enumerate(expected)
    ]
    rows = [sorted(each, key=repr) for each in expected.values()]
    for engine in ("duckdb", "pyiceberg"):
        assert read_each(engine, [(folder, None) for folder in folders]) == rows, engine
    assert [spark_session.read(folder) for folder in folders] == rows


def test_pinned_mount_stays_put_and_fetches_nothing_later(
    follow, catch_up, warehouse, primary, proxy
):
    first, files = primary.snapshot_id, primary.data_files()
    primary.iceberg.manage_snapshots().create_branch(first, "side").commit()
    primary.iceberg.append(tables.events(10, 10))
    mount = follow("--at", "side")
    primary.iceberg.append(tables.events(20, 10), branch="side")
    mount.prefetch()
    warehouse.catalog.drop_table("db.t")
    catch_up(mount)
    mount.unmount()

    catch_up(follow("--at", "side"))
    assert os.listdir(mount.path / "db") == ["t"]
    assert versions.numbers(mount.path / "db/t") == [1]
    assert audit.ids(mount.path / "db/t") == list(range(10))
    assert proxy.uris(is_data_fetch) == set(files)


@pytest.mark.parametrize("kind", ["catalog", "table"])
def test_warm_cache_is_pinned_and_unpinned_offline(floefs, follow, catch_up, primary, proxy, kind):
    source = primary.uri if kind == "table" else None
    first = primary.snapshot_id
    primary.iceberg.append(tables.events(10, 10))
    mount = follow(source=source)
    folder = mount.path if source else mount.path / "db/t"
    mount.prefetch()
    mount.unmount()
    proxy.cut()

    mount = follow("--at", str(first), "--timeout", "1s", source=source)
    assert (versions.hint(folder), audit.ids(folder)) == (2, list(range(10)))
    assert "--at" in floefs.succeed("gc", mount.path, "--retain", "0").stderr
    mount.unmount()

    mount = follow(source=source)
    assert (versions.hint(folder), audit.ids(folder)) == (3, list(range(20)))
    proxy.heal()
    primary.iceberg.append(tables.events(20, 10))
    catch_up(mount)
    assert (versions.hint(folder), audit.ids(folder)) == (4, list(range(30)))


def test_publish_complete_never_shows_another_point(follow, catch_up, primary, proxy):
    first = primary.snapshot_id
    upkeep.compact(primary)
    mount = follow("--history", "current")
    catch_up(mount, "--complete")
    mount.unmount()
    proxy.stall(is_data_fetch)
    mount = follow("--at", str(first), "--publish", "complete")
    assert snapshot_of(mount.path / "db/t") is None
    proxy.heal()
    catch_up(mount)
    assert snapshot_of(mount.path / "db/t") == first


def test_unfinished_copy_does_not_stand_in_the_way_of_a_point(follow, catch_up, primary):
    first = primary.snapshot_id
    primary.iceberg.append(tables.events(10, 10))
    lazily = ("--publish", "complete", "--no-background")
    mount = follow(*lazily)
    catch_up(mount)
    primary.iceberg.append(tables.events(20, 10))
    wait_until(lambda: mount.status()["primary_snapshot_id"] == str(primary.snapshot_id), "a poll")
    mount.unmount()
    catch_up(follow(*lazily, "--at", str(first)))
    assert audit.ids(mount.path / "db/t") == list(range(10))


def test_time_leaves_out_tables_that_came_later(follow, warehouse, primary):
    when = time_of(primary)
    warehouse.write("db/later", tables.events(1, 1))
    mount = follow("--at", when)
    assert os.listdir(mount.path / "db") == ["t"]
    assert list(mount.tables()) == ["db/t"]


@pytest.mark.parametrize("point", ["12345", "no-such-tag", "2001-01-01"])
def test_point_that_does_not_exist_is_refused_and_harms_no_cache(floefs, primary, proxy, point):
    for _ in ("cold", "warm"):
        line = error_line(floefs.try_mount(primary.uri, "--at", point))
        assert point in line
        assert "--at" in line
        assert floefs.mounts() == []
        mount = floefs.mount(primary.uri)
        assert audit.ids(mount.path) == list(range(10))
        mount.unmount()
