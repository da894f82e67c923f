"""Stale answers, failed answers and failed commits change nothing in the mount."""

import os

import pytest

from harness import audit, tables, upkeep, versions
from harness.traffic import is_listing
from harness.waiting import wait_until
from harness.watch import snapshot_of, wait_for_error, wait_for_recovery, wait_for_snapshot


def test_stale_answer_leaves_the_newer_version(follow, catch_up, warehouse, primary):
    stale = primary.iceberg.metadata_location
    primary.iceberg.append(tables.events(10, 10))
    mount = follow()
    folder = mount.path / "db/t"
    catch_up(mount)

    upkeep.point_at(warehouse, "db/t", stale)
    assert stale in wait_for_error(mount, "db/t", "older")
    assert audit.ids(folder) == list(range(20))

    upkeep.point_at(warehouse, "db/t", primary.iceberg.metadata_location)
    wait_for_recovery(mount, "db/t")
    assert versions.numbers(folder) == [1]
    primary.iceberg.append(tables.events(20, 10))
    catch_up(mount)
    assert (versions.hint(folder), snapshot_of(folder)) == (2, primary.snapshot_id)


def test_listing_that_lacks_the_last_commit_is_stale(follow, primary, s3):
    primary.iceberg.append(tables.events(10, 10))
    mount = follow(source=primary.uri)
    s3.delete(primary.iceberg.metadata_location)
    wait_for_error(mount, "t", "older")
    assert (versions.numbers(mount.path), snapshot_of(mount.path)) == ([1], primary.snapshot_id)


def test_broken_catalog_drops_nothing(floefs, follow, catch_up, warehouse, primary):
    mount = follow()
    catch_up(mount)
    with upkeep.catalog_broken(warehouse):
        wait_for_error(mount, "db/t", "iceberg_tables")
        floefs.succeed("gc", mount.path, "--retain", "0")
        assert os.listdir(mount.path / "db") == ["t"]
        assert audit.ids(mount.path / "db/t") == list(range(10))
    wait_for_recovery(mount, "db/t")
    assert versions.numbers(mount.path / "db/t") == [1]


def test_refused_listing_of_one_folder_drops_nothing(follow, catch_up, warehouse, primary, proxy):
    warehouse.write("other/u", tables.events(1, 1))
    mount = follow(source=warehouse.uri)
    catch_up(mount)
    proxy.fail(403, "AccessDenied", lambda r: is_listing(r) and "/db/" in r.query["prefix"])
    wait_for_error(mount, "db/t", "is denied")
    assert sorted(os.listdir(mount.path)) == ["db", "other"]
    assert audit.ids(mount.path / "db/t") == list(range(10))


@pytest.mark.parametrize("body", [None, b'{"format-version": 2, "loc'], ids=["absent", "cut"])
def test_unreadable_commit_leaves_the_last_good_one(follow, catch_up, warehouse, primary, s3, body):
    mount = follow()
    folder = mount.path / "db/t"
    catch_up(mount)
    bad = f"{primary.uri}/metadata/00009-bad.metadata.json"
    if body:
        s3.put(bad, body)
    upkeep.point_at(warehouse, "db/t", bad)
    wait_for_error(mount, "db/t", "00009-bad")
    assert audit.ids(folder) == list(range(10))

    upkeep.point_at(warehouse, "db/t", primary.iceberg.metadata_location)
    primary.iceberg.append(tables.events(10, 10))
    catch_up(mount)
    assert versions.numbers(folder) == [1, 2]
    assert mount.status()["error"] is None


def test_table_that_keeps_failing_holds_up_no_other(follow, catch_up, warehouse, primary, proxy):
    stuck = warehouse.write("db/stuck", tables.events(1, 1))
    mount = follow("--timeout", "5m")
    catch_up(mount, "--complete")

    def is_stuck(request):
        return "/stuck/" in request.key

    proxy.fail(404, "NoSuchKey", is_stuck, times=1)
    stall = proxy.stall(is_stuck)
    stuck.iceberg.append(tables.events(2, 1))
    wait_until(lambda: stall.hits, "a second attempt")
    primary.iceberg.append(tables.events(10, 10))
    wait_for_snapshot(mount.path / "db/t", primary.snapshot_id)

    proxy.heal()
    catch_up(mount)
    assert audit.ids(mount.path / "db/stuck") == [1, 2]
    assert mount.tables()["db/stuck"]["error"] is None


def test_files_of_a_failed_commit_are_never_listed(follow, catch_up, warehouse, primary, s3, proxy):
    mount = follow()
    before = s3.sizes(primary.uri).keys()
    upkeep.execute(
        warehouse,
        "CREATE TRIGGER refuse BEFORE UPDATE ON iceberg_tables"
        " BEGIN SELECT RAISE(ABORT, 'not today'); END",
    )
    with pytest.raises(Exception, match="not today"):
        primary.iceberg.append(tables.events(50, 10))
    upkeep.execute(warehouse, "DROP TRIGGER refuse")
    orphans = s3.sizes(primary.uri).keys() - before
    assert {uri.rpartition(".")[2] for uri in orphans} >= {"parquet", "json"}

    primary.iceberg.append(tables.events(10, 10))
    catch_up(mount, "--complete")
    folder = mount.path / "db/t"
    assert audit.ids(folder) == list(range(20))
    assert versions.data_names(folder) == versions.base_names(primary.data_files())
    assert not any((folder / primary.relative(uri)).exists() for uri in orphans)
    assert not orphans & proxy.uris()
