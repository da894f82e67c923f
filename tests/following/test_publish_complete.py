"""Under --publish complete, whatever is visible reads offline."""

import os
import random
import time

import pytest

from harness import audit, tables, upkeep, versions
from harness.traffic import is_data_fetch
from harness.waiting import wait_until
from harness.watch import snapshot_of, wait_for_names, wait_for_snapshot

COMPLETE = ("--publish", "complete")


def test_commit_shows_only_once_it_is_local(follow, catch_up, primary, proxy):
    mount = follow(*COMPLETE)
    folder = mount.path / "db/t"
    catch_up(mount)
    stall = proxy.stall(is_data_fetch)
    primary.iceberg.append(tables.events(10, 10))
    wait_until(lambda: stall.hits, "the copy to begin")
    assert audit.ids(folder) == list(range(10))
    proxy.heal()
    wait_for_snapshot(folder, primary.snapshot_id)
    proxy.cut()
    assert audit.ids(folder) == list(range(20))


@pytest.mark.parametrize("seed", [1, 2])
def test_visible_version_reads_in_full_whenever_the_primary_is_cut_off(
    follow, catch_up, primary, proxy, seed
):
    generator = random.Random(seed)
    mount = follow(*COMPLETE, "--timeout", "2s")
    folder = mount.path / "db/t"
    catch_up(mount)
    committed = {primary.snapshot_id: list(range(10))}
    for turn in range(1, 7):
        proxy.heal()
        catch_up(mount)
        proxy.slow(40_000, is_data_fetch)
        primary.iceberg.append(tables.events(turn * 10, 10))
        committed[primary.snapshot_id] = list(range(turn * 10 + 10))
        if generator.random() < 0.4:
            upkeep.compact(primary)
            committed[primary.snapshot_id] = list(range(turn * 10 + 10))
        time.sleep(generator.uniform(0, 0.25))
        proxy.cut()
        visible = snapshot_of(folder)
        assert audit.ids(folder, visible) == committed[visible]


@pytest.mark.parametrize("publish", ["complete", "latest"])
def test_table_that_outruns_its_copy_still_gains_complete_versions(follow, primary, proxy, publish):
    # A file is let through only after two more commits have replaced it.
    stall = proxy.stall(is_data_fetch)
    mount = follow("--publish", publish, "--history", "current")
    gained = [None]
    sign = "snapshot_id" if publish == "latest" else "primary_snapshot_id"
    for _ in range(3):
        wait_until(lambda stall=stall: stall.hits, "a copy to begin")
        upkeep.compact(primary)
        upkeep.compact(primary)
        newest = str(primary.snapshot_id)
        wait_until(lambda id=newest: mount.status()[sign] == id, "the commits")
        held, stall = stall, proxy.stall(is_data_fetch)
        held.times = 0
        held.lifted.set()
        wait_until(lambda: mount.status()["complete_metadata"] not in gained, "a complete version")
        status = mount.status()
        gained.append(status["complete_metadata"])
        assert (status["snapshot_id"] == newest) == (publish == "latest")


def test_remount_publishes_the_last_complete_version_as_the_next(follow, catch_up, primary, proxy):
    first = primary.snapshot_id
    mount = follow()
    folder = mount.path / "db/t"
    catch_up(mount, "--complete")
    proxy.stall(is_data_fetch)
    primary.iceberg.append(tables.events(10, 10))
    catch_up(mount)
    proxy.cut()
    status = mount.status()
    assert (status["version"], status["offline_ready"]) == (2, False)
    assert status["complete_metadata"] == f"{folder}/metadata/v1.metadata.json"

    for _ in range(2):
        mount.unmount()
        mount = follow(*COMPLETE)
        assert (versions.numbers(folder), snapshot_of(folder)) == ([1, 2, 3], first)
        assert audit.ids(folder) == list(range(10))
        assert mount.status()["complete_metadata"] == f"{folder}/metadata/v3.metadata.json"

    proxy.heal()
    catch_up(mount)
    assert versions.hint(folder) == 4
    assert audit.ids(folder) == list(range(20))


def test_remount_hides_a_table_that_was_never_complete(follow, catch_up, primary, proxy):
    mount = follow("--no-background")
    catch_up(mount)
    mount.unmount()
    proxy.cut()
    mount = follow(*COMPLETE)
    assert os.listdir(mount.path) == []
    assert mount.status()["snapshot_id"] is None
    mount.unmount()

    mount = follow("--no-background")
    assert snapshot_of(mount.path / "db/t") == primary.snapshot_id
    mount.unmount()

    proxy.heal()
    catch_up(follow(*COMPLETE))
    proxy.cut()
    assert audit.ids(mount.path / "db/t") == list(range(10))
    assert versions.numbers(mount.path / "db/t") == [1]


def test_remount_empties_a_single_table_that_was_never_complete(follow, catch_up, primary, proxy):
    follow("--no-background", source=primary.uri).unmount()
    proxy.stall(is_data_fetch)
    mount = follow(*COMPLETE, source=primary.uri)
    assert os.listdir(mount.path) == []
    proxy.heal()
    catch_up(mount)
    assert audit.ids(mount.path) == list(range(10))


def test_drop_does_not_wait_for_a_copy(follow, catch_up, warehouse, primary, proxy):
    mount = follow(*COMPLETE, "--timeout", "5m")
    catch_up(mount)
    stall = proxy.stall(is_data_fetch)
    primary.iceberg.append(tables.events(10, 10))
    wait_until(lambda: stall.hits, "the copy to begin")
    warehouse.catalog.drop_table("db.t")
    wait_until(lambda: mount.tables() == {}, "the drop")
    mount.floefs.succeed("gc", mount.path, "--accept-drops")
    wait_for_names(mount.path)


def test_table_made_anew_is_awaited_while_the_dropped_one_still_reads(
    floefs, follow, catch_up, warehouse, primary
):
    mount = follow(*COMPLETE, "--no-background")
    folder = mount.path / "db/t"
    catch_up(mount)
    warehouse.catalog.drop_table("db.t")
    catch_up(mount)
    floefs.succeed("gc", mount.path, "--accept-drops")
    anew = warehouse.write("db/t", tables.events(70, 2))
    wait_until(
        lambda: mount.tables().get("db/t", {}).get("primary_snapshot_id") == str(anew.snapshot_id),
        "status to name the new table",
    )
    assert os.listdir(mount.path) == []
    assert audit.ids(folder) == list(range(10))
    mount.prefetch()
    assert audit.ids(folder) == [70, 71]
