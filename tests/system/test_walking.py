"""A walk of the mount meets every file, history's too, or fails; a query still reads no history."""

import os
import subprocess
import uuid

import pytest

from harness import audit, handmade
from harness.s3 import BUCKET
from harness.traffic import is_fetch, is_fetch_of
from harness.waiting import wait_until

MARK = "~incomplete"
OLD_LIST = "metadata/snap-1.avro"


@pytest.fixture
def table(s3):
    """Three snapshots that share no file. The oldest alone has one outside the table's folder."""
    table = handmade.Table(handmade.Storage(s3), f"s3://{BUCKET}/{uuid.uuid4().hex}/t")
    table.stage(table.data("data/old/a.parquet", [1]), table.data(f"{table.uri}-x/b.parquet", [2]))
    second = table.data("data/c.parquet", [3, 4])
    table.stage(second, table.position_deletes("data/deletes.parquet", (second, [0])))
    table.stage(table.data("data/d.parquet", [5]))
    table.put("metadata/1.stats", b"statistics")
    path = table.recorded("metadata/1.stats")
    table.metadata["statistics"] = [
        {"snapshot-id": 1, "statistics-path": path, "file-size-in-bytes": 10}
    ]
    table.publish()
    return table


@pytest.fixture
def mount(floefs, table):
    return floefs.mount(table.uri.removesuffix("/t"), "--no-background", "--interval", "200ms")


def files_below(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def shell(command, folder, copy):
    copy.mkdir(exist_ok=True)
    options = {"cwd": folder, "env": os.environ | {"COPY": str(copy)}, "timeout": 60}
    command = ["bash", "-o", "pipefail", "-c", command]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def expected_files(s3, table):
    inside = {uri.removeprefix(f"{table.uri}/") for uri in s3.sizes(table.uri)}
    inside = {name for name in inside if not name.endswith(".json")}
    outside = f"external/s3/{table.uri.removeprefix('s3://')}-x/b.parquet"
    return inside | {"metadata/v1.metadata.json", outside}


@pytest.mark.parametrize(
    "command",
    [
        'cp -r . "$COPY"',
        'cp -r metadata data external "$COPY"',
        'tar -cf - metadata external data | tar -xf - -C "$COPY"',
    ],
)
def test_a_copy_of_a_cold_mount_has_every_file(s3, table, mount, tmp_path, command):
    result = shell(command, mount.path / "t", tmp_path / "copy")
    assert result.returncode == 0, result.stderr
    assert files_below(tmp_path / "copy") == expected_files(s3, table)
    assert len(expected_files(s3, table)) == 15
    wait_until(lambda: mount.status()["offline_ready"], "what was read to be durable")


@pytest.mark.parametrize("start", ["", "data/"])
def test_any_program_meets_every_file(s3, table, mount, start):
    expected = {name for name in expected_files(s3, table) if name.startswith(start)}
    assert {start + name for name in files_below(mount.path / "t" / start)} == expected


def test_a_walk_meets_the_files_of_later_and_superseded_versions(floefs, table, mount):
    files_below(mount.path)
    for name in ("data/e.parquet", "data/f.parquet"):
        table.metadata["snapshots"].clear()
        table.commit(table.data(name, [6]))
        floefs.succeed("wait", mount.path)
    assert {"data/e.parquet", "data/f.parquet"} < files_below(mount.path / "t")


def test_a_query_and_a_long_listing_of_metadata_read_no_history(proxy, table, mount):
    assert audit.ids(mount.path / "t") == [5]
    subprocess.run(["ls", "-l", mount.path / "t/metadata"], check=True)
    assert not proxy.requests(is_fetch_of(table.stored(OLD_LIST)))


@pytest.mark.parametrize("command", ["find .", "find data", 'cp -r . "$COPY"', "tar -cf - . | wc"])
def test_a_walk_fails_while_history_cannot_be_read(table, mount, tmp_path, command):
    contents = table.get(OLD_LIST)
    table.remove(OLD_LIST)
    result = shell(command, mount.path / "t", tmp_path / "copy")
    assert result.returncode != 0
    assert MARK in result.stderr
    assert "Input/output error" in result.stderr
    assert set(os.listdir(mount.path / "t/data")) == {
        MARK,
        "c.parquet",
        "d.parquet",
        "deletes.parquet",
    }
    assert "snap-1.avro" in (mount.floefs.cache / "floefs.log").read_text()
    assert mount.status()["error"] is None

    table.put(OLD_LIST, contents)
    assert sorted(os.listdir(mount.path / "t")) == ["data", "external", "metadata"]


@pytest.mark.parametrize(("history", "is_whole"), [("all", True), ("current", False)])
def test_an_offline_walk_asks_for_nothing(floefs, proxy, mount, tmp_path, history, is_whole):
    floefs.succeed("prefetch", mount.path, "--history", history)
    proxy.forget()
    proxy.fail(403, "AccessDenied")
    wait_until(lambda: mount.status()["error"], "a poll to fail")
    result = shell('cp -r . "$COPY"', mount.path / "t", tmp_path / "copy")
    assert (result.returncode == 0) == is_whole, result.stderr
    assert (tmp_path / "copy/data/d.parquet").exists()
    assert not [r for r in proxy.requests(is_fetch) if r.key.endswith(".avro")]
