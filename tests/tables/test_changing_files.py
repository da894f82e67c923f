"""Files that break Iceberg's rule that a path never changes."""

import time

import pytest

from harness import audit
from harness.driver import error_line
from harness.handmade import Table


@pytest.mark.parametrize("kind", ["data", "manifest"])
def test_file_caught_half_written_is_fetched_again(floefs, proxy, table, kind):
    data = table.data("data/a.parquet", [1, 2, 3])
    manifest = table.manifest(data)
    table.snapshot(manifest)
    table.publish()
    path = data["file_path"] if kind == "data" else manifest["manifest_path"]
    whole = table.get(path)
    table.put(path, whole[:100])

    source = (table.uri, "--cache", floefs.cache)
    result = floefs.run("prefetch", *source)
    assert result.returncode == 1
    assert f"{path}: damaged" in result.stderr
    assert not floefs.status(*source)["offline_ready"]

    table.put(path, whole)
    floefs.succeed("prefetch", *source)
    proxy.cut()
    assert audit.ids(floefs.mount(table.uri).path) == [1, 2, 3]


def test_another_table_does_not_get_an_overwritten_files_old_bytes(floefs, new_table, lake):
    imported = f"{lake}/imports/part-0.parquet"
    first, second = new_table("first"), new_table("second")
    first.commit(first.data(imported, [1, 2, 3]))
    mount = floefs.mount(lake, "--no-background")
    mount.prefetch()

    second.commit(second.data(imported, [7, 8, 9, 10, 11]))
    mount.prefetch()
    assert audit.ids(mount.path / "second") == [7, 8, 9, 10, 11]
    assert audit.ids(mount.path / "first") == [1, 2, 3]


@pytest.mark.parametrize("old_names", [["00000-a", "00001-a", "00002-a"], ["v1", "v2", "v3"]])
def test_versions_left_by_an_earlier_table_are_not_taken_for_current(floefs, table, old_names):
    table.stage(table.data("data/old.parquet", [1]))
    for name in old_names:
        table.publish(f"{name}.metadata.json")
    time.sleep(1.1)  # Some servers list times in whole seconds.
    anew = Table(table.storage, table.uri)
    anew.publish("00000-b.metadata.json")

    line = error_line(floefs.try_mount(table.uri))
    assert f"{old_names[-1]}.metadata.json" in line
    assert "00000-b.metadata.json" in line
