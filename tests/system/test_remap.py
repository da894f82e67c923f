"""--remap reads files from where they are now, not from where the metadata says."""

import pytest

from harness import tables
from harness.engines import read_rows


@pytest.fixture
def moved(s3, warehouse):
    """The URI and the rows of a table whose data files have moved from old/ to new/."""
    old, new = f"{warehouse.uri}/old", f"{warehouse.uri}/new"
    primary = warehouse.write("db/events", tables.events(0), properties={"write.data.path": old})
    rows = primary.rows()
    for uri in primary.data_files():
        s3.move(uri, uri.replace(old, new))
    return primary.uri, rows


def test_remap_finds_moved_files(floefs, warehouse, moved):
    uri, rows = moved
    mount = floefs.mount(uri, "--remap", f"{warehouse.uri}/old={warehouse.uri}/new")
    assert read_rows(mount.path) == rows


def test_longest_remap_prefix_wins(floefs, warehouse, moved):
    uri, rows = moved
    remaps = [
        f"{warehouse.uri}={warehouse.uri}/nowhere",
        f"{warehouse.uri}/old={warehouse.uri}/new",
        f"{warehouse.uri}/db={warehouse.uri}/db",
    ]
    mount = floefs.mount(uri, *(word for remap in remaps for word in ("--remap", remap)))
    assert read_rows(mount.path) == rows


def test_prefetch_without_the_remap_names_the_lost_file(floefs, warehouse, moved):
    uri, _ = moved
    result = floefs.run("prefetch", uri, "--cache", floefs.cache)
    assert result.returncode == 1
    assert f"{warehouse.uri}/old/" in result.stderr
