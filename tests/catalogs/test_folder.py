"""A folder whose tables belong to a catalog: no guessing, and folders with two series of names."""

import os
import shutil
import time
from pathlib import Path

import pytest

from harness import audit, tables
from harness.driver import error_line
from harness.handmade import Storage, Table
from harness.watch import OFTEN, snapshots, wait_for_error, wait_for_recovery, wait_for_snapshot

GUESS = "--guess-version"
DELETE_AFTER_COMMIT = {
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "1",
}


@pytest.fixture
def floefs(floefs):
    floefs.guesses_version = False
    return floefs


@pytest.fixture
def primary(local_warehouse):
    return local_warehouse.write("db/t", tables.events(1, 1))


def path_of(uri):
    return Path(uri.removeprefix("file://"))


def write_hint(primary):
    current = path_of(primary.iceberg.metadata_location)
    current.with_name("version-hint.text").write_text(current.name.removesuffix(".metadata.json"))


def served_ids(floefs, source, *options):
    return audit.ids(floefs.mount(source, *options).path)


def commits(*ids):
    return [tables.events(id_, 1) for id_ in ids]


@pytest.mark.parametrize("command", ["mount", "prefetch", "push", "plan"])
def test_cold_command_refuses_and_leaves_nothing(floefs, local_warehouse, primary, command):
    place = [] if command == "prefetch" else [floefs.folder / "made"]
    name = path_of(primary.iceberg.metadata_location).name
    for source in (primary.uri, local_warehouse.uri):
        result = floefs.run(command, source, *place, "--cache", floefs.cache)
        assert result.returncode == 1
        assert all(words in result.stderr for words in (name, "catalog", "metadata file", GUESS))
        assert not (floefs.folder / "made").exists()
        assert not floefs.cache.exists()


def test_hint_vouches_only_for_the_newest_file(floefs, primary):
    write_hint(primary)
    mount = floefs.mount(primary.uri, *OFTEN)
    assert audit.ids(mount.path) == [1]

    # The folder looks the same whether this commit succeeds or fails.
    primary.iceberg.append(tables.events(2, 1))
    wait_for_error(mount, "t", GUESS)
    assert audit.ids(mount.path) == [1]
    assert GUESS in error_line(floefs.try_mount(primary.uri, at="cold", cache="cold-cache"))

    write_hint(primary)
    wait_for_snapshot(mount.path, primary.snapshot_id)
    wait_for_recovery(mount, "t")


def test_mixed_warehouse_serves_what_it_can_tell(floefs, s3, warehouse):
    warehouse.write("db/guessed", tables.events(1, 1))
    hadoop = Table(Storage(s3), f"{warehouse.uri}/db/hadoop")
    snapshot_id = hadoop.commit(hadoop.data("data/0.parquet", [7]))["snapshot-id"]
    mount = floefs.mount(warehouse.uri)
    wait_for_snapshot(mount.path / "db/hadoop", snapshot_id)
    assert snapshots(mount) == {"db/guessed": None, "db/hadoop": snapshot_id}
    for command in (["prefetch"], ["status", "--check"]):
        result = floefs.run(*command, mount.path)
        assert (result.returncode, GUESS in result.stderr) == (1, True)

    target = floefs.folder / "target"
    assert floefs.run("push", warehouse.uri, target).returncode == 1
    assert audit.ids(target / "db/hadoop") == [7]
    assert not (target / "db/guessed").exists()
    floefs.succeed("push", warehouse.uri, target, "--include", "db.hadoop")
    only_guessed = floefs.try_mount(warehouse.uri, "--include", "db.guessed", at="m", cache="c")
    assert GUESS in error_line(only_guessed)


@pytest.mark.parametrize("whole_warehouse", [False, True])
def test_cache_keeps_serving_and_follows_again_with_the_option(
    floefs, local_warehouse, primary, whole_warehouse
):
    source, below = (local_warehouse.uri, "db/t") if whole_warehouse else (primary.uri, "")
    cached = (source, "--cache", floefs.cache)
    floefs.succeed("prefetch", *cached, GUESS)
    primary.iceberg.append(tables.events(2, 1))

    def assert_refused(*arguments):
        result = floefs.run(*arguments)
        assert (result.returncode, GUESS in result.stderr) == (1, True), result
        assert "ready" not in result.stdout

    mount = floefs.mount(source, *OFTEN)
    assert_refused("prefetch", mount.path)
    assert_refused("status", "--check", mount.path)
    assert audit.ids(mount.path / below) == [1]
    mount.unmount()
    assert_refused("status", "--check", *cached)
    assert_refused("prefetch", *cached)

    floefs.succeed("prefetch", *cached, GUESS)
    floefs.succeed("status", "--check", *cached, GUESS)
    assert audit.ids(floefs.mount(source, GUESS).path / below) == [1, 2]


@pytest.fixture
def made_anew(local_warehouse):
    """Versions 4 and 5 of a dropped table, and versions 1 and 2 of the live one."""
    local_warehouse.write("db/t", *commits(1, 2, 3, 4, 5), properties=DELETE_AFTER_COMMIT)
    local_warehouse.catalog.drop_table("db.t")
    primary = local_warehouse.write("db/t", *commits(8, 9), properties=DELETE_AFTER_COMMIT)
    assert not list(path_of(primary.uri).glob("metadata/00000-*"))
    return primary


def test_table_made_anew_is_followed_through_the_dead_ones_numbers(floefs, made_anew):
    mount = floefs.mount(made_anew.uri, GUESS, *OFTEN)
    assert audit.ids(mount.path) == [8, 9]
    for commit in commits(10, 11, 12, 13):
        made_anew.iceberg.append(commit)
        wait_for_snapshot(mount.path, made_anew.snapshot_id)


def test_copy_whose_times_favour_the_dead_table_is_an_error(floefs, made_anew):
    files = sorted(path_of(made_anew.uri).glob("metadata/*.json"))
    for seconds, file in enumerate(files):
        os.utime(file, (seconds, seconds))
    line = error_line(floefs.try_mount(made_anew.uri, GUESS))
    assert files[-1].name in line
    assert path_of(made_anew.iceberg.metadata_location).name in line


def test_restored_primary_is_not_read_at_its_old_version(floefs, local_warehouse, tmp_path):
    primary = local_warehouse.create("db/t", tables.events(0).schema, None, DELETE_AFTER_COMMIT)
    restored = tmp_path / "restored"
    for commit in commits(1, 2, 3, 4):
        primary.iceberg.append(commit)
        floefs.succeed("push", primary.uri, restored, GUESS)
    table = local_warehouse.catalog.register_table(
        "db.restored", f"file://{restored}/metadata/v4.metadata.json"
    )
    for commit in commits(5, 6, 8):
        table.append(commit)
    assert not list(restored.glob("metadata/00000-*"))
    assert GUESS in error_line(floefs.try_mount(restored))
    assert served_ids(floefs, restored, GUESS) == [1, 2, 3, 4, 5, 6, 8]


def test_hadoop_table_made_anew_needs_no_option(floefs, made_anew, tmp_path):
    folder = path_of(made_anew.uri) / "metadata"
    for file in sorted(folder.glob("*.json")):
        file.rename(folder / f"v{int(file.name[:5])}.metadata.json")
    (folder / "version-hint.text").write_text("2")
    assert served_ids(floefs, made_anew.uri) == [8, 9]


def test_vn_written_after_a_catalogs_files_needs_no_option(floefs, primary):
    primary.iceberg.append(tables.events(2, 1))
    current = path_of(primary.iceberg.metadata_location)
    current.rename(current.with_name("v1.metadata.json"))
    assert served_ids(floefs, primary.uri) == [1, 2]


def test_copy_of_a_target_is_read_whatever_its_times(floefs, local_warehouse, tmp_path):
    primary = local_warehouse.create("db/t", tables.events(0).schema)
    for commit in commits(1, 2, 3):
        primary.iceberg.append(commit)
        floefs.succeed("push", primary.uri, tmp_path / "target", GUESS)
    copy = shutil.copytree(tmp_path / "target", tmp_path / "copy")
    (copy / "metadata/version-hint.text").unlink()
    os.utime(copy / "metadata/v1.metadata.json", (time.time() + 60,) * 2)
    assert served_ids(floefs, copy) == [1, 2, 3]


def test_dead_tables_last_file_is_read_only_once(floefs, warehouse, proxy):
    dead = warehouse.write("db/t", *commits(1, 2, 3))
    warehouse.catalog.drop_table("db.t")
    warehouse.write("db/t", *commits(9))
    mount = floefs.mount(dead.uri, GUESS, "--no-background")
    for _ in range(3):
        floefs.succeed("wait", mount.path)
    name = dead.iceberg.metadata_location.rpartition("/")[2]
    assert len(proxy.requests(lambda request: (request.key or "").endswith(name))) == 1
    assert audit.ids(mount.path) == [9]


@pytest.mark.parametrize("kind", ["folder", "sql"])
def test_mistyped_include_names_the_nearest_table(floefs, local_warehouse, primary, tmp_path, kind):
    local_warehouse.write("sales/orders", tables.events(1, 1))
    source = local_warehouse.uri if kind == "folder" else f"sqlite:///{tmp_path}/local-catalog.db"
    cached = ("prefetch", source, "--cache", floefs.cache, GUESS, "--include", "db.t")
    result = floefs.run(*cached, "--include", "sale.orders")
    assert result.returncode == 1
    assert "sale.orders matches no table (the nearest is sales.orders)" in result.stderr
    floefs.succeed(*cached, "--include", "sal*", "--exclude", "sales")
