"""Names are bytes: never percent-decoded, and encoded once for HTTP."""

import pytest

from harness import tables
from harness.engines import ENGINES, read_rows

VALUES = ("two words", "a/b", "1+1", "100%", "%2F", "Tromsø", "日本語")


@pytest.fixture(scope="module")
def partitioned(shared_warehouse):
    rows = tables.events(0, kinds=VALUES)
    return shared_warehouse.write("db/awkward", rows, partition_by="kind")


@pytest.mark.parametrize("engine", ENGINES)
def test_awkward_partition_values_are_read_back(floefs, partitioned, engine):
    mount = floefs.mount(partitioned.uri, "--no-background")
    rows = read_rows(mount.path, engine)
    assert rows == partitioned.rows()
    assert {row["kind"] for row in rows} == set(VALUES)


def test_unescaped_keys_keep_their_names_and_bytes(floefs, warehouse):
    """PyIceberg escapes partition values in keys, but other writers do not."""
    primary = warehouse.create("db/raw", tables.events(0).schema)
    for index, value in enumerate((*VALUES, "a b", "a+b", "a%20b", "a&b=c")):
        primary.add_file(f"data/kind={value}/part.parquet", tables.events(index, count=1))

    mount = floefs.mount(primary.uri, "--no-background")
    served_files = {path for path in (mount.path / "data").rglob("*") if path.is_file()}
    assert served_files == {mount.path / primary.relative(uri) for uri in primary.data_files()}
    for uri in primary.data_files():
        assert (mount.path / primary.relative(uri)).read_bytes() == primary.read(uri)


def test_table_in_an_awkward_folder_is_found(floefs, warehouse):
    primary = warehouse.write("db/é 1+1 100%", tables.events(0))
    assert read_rows(floefs.mount(primary.uri).path) == primary.rows()
