"""Commits, new tables, renames, drops, rollbacks and tables made anew."""

import os
import shutil

import pytest

from harness import audit, served, tables, versions
from harness.traffic import is_data_fetch, is_fetch
from harness.waiting import wait_until
from harness.watch import snapshot_of, wait_for_names, wait_for_snapshot


@pytest.mark.parametrize("kind", ["catalog", "warehouse", "table"])
def test_commit_appears_as_the_next_version(follow, warehouse, primary, kind):
    mount = follow(source={"warehouse": warehouse.uri, "table": primary.uri}.get(kind))
    folder = mount.path if kind == "table" else mount.path / "db/t"
    first = (folder / "metadata/v1.metadata.json").read_bytes()
    for number in (2, 3):
        primary.iceberg.append(tables.events(number * 10 - 10, 10))
        wait_for_snapshot(folder, primary.snapshot_id)
        assert versions.hint(folder) == number
        assert audit.ids(folder) == list(range(number * 10))
    assert (folder / "metadata/v1.metadata.json").read_bytes() == first


@pytest.mark.parametrize("kind", ["catalog", "warehouse"])
def test_new_tables_and_namespaces_appear(follow, warehouse, primary, kind):
    mount = follow(source=warehouse.uri if kind == "warehouse" else None)
    for first, name in enumerate(["db/u", "other/v"], 1):
        added = warehouse.write(name, tables.events(first, 1))
        wait_for_snapshot(mount.path / name, added.snapshot_id)
        assert audit.ids(mount.path / name) == [first]
    assert sorted(os.listdir(mount.path)) == ["db", "other"]
    assert sorted(mount.tables()) == ["db/t", "db/u", "other/v"]


def test_renamed_table_is_not_fetched_again(follow, catch_up, warehouse, primary, proxy):
    mount = follow()
    mount.wait_until_offline_ready()
    proxy.forget()
    warehouse.catalog.create_namespace("moved")
    warehouse.catalog.rename_table("db.t", "moved.u")
    catch_up(mount, "--complete")
    assert os.listdir(mount.path) == ["moved"]
    assert audit.ids(mount.path / "moved/u") == list(range(10))
    assert mount.status()["offline_ready"]
    assert proxy.uris(is_fetch) == set()


def test_tables_that_swap_names_swap_rows(follow, catch_up, warehouse, primary):
    warehouse.write("db/u", tables.events(50, 1))
    mount = follow()
    catch_up(mount)
    for old, new in ("tx", "ut", "xu"):
        warehouse.catalog.rename_table(f"db.{old}", f"db.{new}")
    catch_up(mount)
    assert sorted(os.listdir(mount.path / "db")) == ["t", "u"]
    assert audit.ids(mount.path / "db/t") == [50]
    assert audit.ids(mount.path / "db/u") == list(range(10))


def test_dropped_table_is_unlisted_at_once_and_readable_until_retention_ends(
    floefs, follow, catch_up, warehouse, primary
):
    warehouse.write("db/stays", tables.events(0, 5000))
    mount = follow()
    catch_up(mount, "--complete")
    warehouse.catalog.purge_table("db.t")
    catch_up(mount)
    assert os.listdir(mount.path / "db") == ["stays"]
    assert list(mount.tables()) == ["db/stays"]

    floefs.succeed("gc", mount.path)
    assert audit.ids(mount.path / "db/t") == list(range(10))
    floefs.succeed("gc", mount.path, "--retain", "0")
    wait_until(lambda: not (mount.path / "db/t").exists(), "the dropped table to go")
    assert audit.ids(mount.path / "db/stays") == list(range(5000))


def test_table_removed_from_a_folder_is_dropped(follow, local_warehouse, tmp_path):
    for name, rows in (("db/a", 1), ("db/b", 5000)):
        local_warehouse.write(name, tables.events(1, rows))
    mount = follow(source=tmp_path / "primary")
    wait_for_names(mount.path / "db", "a", "b")
    shutil.move(tmp_path / "primary/db/a", tmp_path / "away")
    wait_for_names(mount.path / "db", "b")
    assert list(mount.tables()) == ["db/b"]


def test_rollback_is_the_next_version(follow, catch_up, primary, proxy):
    first = primary.snapshot_id
    primary.iceberg.append(tables.events(10, 10))
    mount = follow()
    mount.wait_until_offline_ready()
    proxy.forget()
    primary.iceberg.manage_snapshots().rollback_to_snapshot(first).commit()
    catch_up(mount, "--complete")
    folder = mount.path / "db/t"
    assert (snapshot_of(folder), versions.hint(folder)) == (first, 2)
    assert audit.ids(folder) == list(range(10))
    assert proxy.uris(is_data_fetch) == set()


@pytest.mark.parametrize("between", ["unseen", "dropped", "collected"])
def test_table_made_anew_goes_on_counting(floefs, follow, catch_up, warehouse, primary, between):
    primary.iceberg.append(tables.events(10, 10))
    mount = follow()
    folder = mount.path / "db/t"
    old_uuid = served.metadata(folder)["table-uuid"]
    if between == "unseen":
        mount.unmount()
    warehouse.catalog.purge_table("db.t")
    if between != "unseen":
        catch_up(mount)
        floefs.wait_for_release()
        retention = "0" if between == "collected" else "1h"
        floefs.succeed("gc", mount.path, "--accept-drops", "--retain", retention)
        mount.unmount()

    warehouse.write("db/t", tables.events(70, 2))
    catch_up(follow())
    assert served.metadata(folder)["table-uuid"] != old_uuid
    assert versions.numbers(folder) == ([2] if between == "collected" else [1, 2])
    assert audit.ids(folder) == [70, 71]
