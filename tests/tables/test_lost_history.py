"""Files that expiry has removed, or that the primary has lost, do not block the present."""

import errno

import pytest

from harness import audit, formats
from harness.handmade import DELETED, path_bounds


@pytest.fixture(params=["list", "manifest", "data", "deletes"])
def lost(request, table):
    """A file of the second of three snapshots. The first holds the id 0, the third the id 9."""
    table.commit(table.data("data/first.parquet", [0]))
    data = table.data("data/second.parquet", [1, 2])
    deletes = table.position_deletes("data/deletes.parquet", (data, [0]))
    manifest = table.manifest(data)
    snapshot = table.snapshot(manifest, table.manifest(deletes))
    table.commit(table.data("data/third.parquet", [9]))
    uri = {
        "list": snapshot["manifest-list"],
        "manifest": manifest["manifest_path"],
        "data": data["file_path"],
        "deletes": deletes["file_path"],
    }[request.param]
    table.remove(uri)
    return uri


def test_prefetch_copies_the_rest_and_names_the_lost_file(floefs, proxy, table, lost):
    mount = floefs.mount(table.uri, "--no-background")
    result = floefs.run("prefetch", mount.path)
    assert result.returncode == 1
    assert lost in result.stderr

    proxy.cut()
    assert audit.ids(mount.path) == [9]
    assert audit.ids(mount.path, 1) == [0]


@pytest.mark.usefixtures("lost")
def test_prefetch_of_the_current_snapshot_succeeds(table, replicate):
    assert audit.ids(replicate(table.uri, "--history", "current")) == [9]


@pytest.mark.usefixtures("lost")
def test_snapshot_with_a_lost_file_gives_an_error_and_no_rows(floefs, table):
    mount = floefs.mount(table.uri, "--no-background")
    with pytest.raises(OSError, match=rf"Errno ({errno.EIO}|{errno.ENOENT})\]"):
        audit.ids(mount.path, 2)
    assert audit.ids(mount.path) == [9]


def test_deleted_entries_are_mapped_but_never_fetched(table, proxy, replicate):
    kept, data = table.data("data/kept.parquet", [0]), table.data("data/gone.parquet", [1, 2])
    deletes = table.position_deletes("data/gone-deletes.parquet", (data, [0]))
    truncated = path_bounds(data["file_path"][:16], data["file_path"][:15] + "z")
    orc = table.position_deletes("data/gone.orc", (data, [1]), write=formats.avro_deletes)
    gone = [data, deletes, orc | truncated]
    table.commit(kept, *(file | {"status": DELETED} for file in gone))
    for file in gone:
        table.remove(file["file_path"])

    folder = replicate(table.uri)
    assert [entry["status"] for entry in audit.entries(folder)].count(DELETED) == 3
    assert audit.ids(folder) == [0]
    assert [path.name for path in (folder / "data").iterdir()] == ["kept.parquet"]
    assert [uri for uri in proxy.uris() if "/gone" in uri] == []


@pytest.mark.parametrize("history", ["all", "current"])
def test_live_files_added_by_an_expired_snapshot_are_copied(table, replicate, history):
    carried = table.data("data/carried.parquet", [0, 1])
    old_manifest = table.manifest(table.data("data/in-old-manifest.parquet", [2]))
    old_deletes = table.manifest(table.position_deletes("data/deletes.parquet", (carried, [0])))
    expired = table.snapshot(old_manifest, old_deletes, table.manifest(carried))
    new_manifest = table.manifest(carried, table.data("data/new.parquet", [3]))
    table.snapshot(old_manifest, old_deletes, new_manifest)
    table.metadata["snapshots"].remove(expired)
    table.remove(expired["manifest-list"])
    table.publish()
    assert audit.ids(replicate(table.uri, "--history", history)) == [1, 2, 3]


def test_files_in_the_metadata_log_are_never_fetched(table, proxy, replicate):
    gone = table.recorded("metadata/v0.metadata.json")
    table.metadata["metadata-log"] = [{"metadata-file": gone, "timestamp-ms": 1}]
    table.commit(table.data("data/a.parquet", [0]))
    assert audit.ids(replicate(table.uri)) == [0]
    assert gone not in proxy.uris()


def test_lost_statistics_do_not_block_the_current_snapshot(floefs, table):
    snapshot = table.stage(table.data("data/a.parquet", [1]))
    path = table.recorded("metadata/lost.stats")
    table.metadata["statistics"] = [
        {"snapshot-id": snapshot["snapshot-id"], "statistics-path": path, "file-size-in-bytes": 9}
    ]
    table.publish()
    mount = floefs.mount(table.uri, "--publish", "complete")
    floefs.succeed("prefetch", mount.path, "--history", "current")
    assert audit.ids(mount.path) == [1]

    result = floefs.run("prefetch", mount.path)
    assert result.returncode == 1
    assert path in result.stderr


def test_refused_history_points_to_the_flag_that_does_without(floefs, table):
    data = table.data("data/a.parquet", [1, 2])
    table.commit(
        data, table.position_deletes("data/d.orc", (data, [0]), write=formats.avro_deletes)
    )
    table.commit(table.data("data/compacted.parquet", [2]))
    mount = floefs.mount(table.uri, "--no-background")
    result = floefs.run("prefetch", mount.path)
    assert result.returncode == 1
    assert "ORC" in result.stderr
    assert "--history current" in result.stderr
    floefs.succeed("prefetch", mount.path, "--history", "current")
