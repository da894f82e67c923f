"""Rows that position deletes remove stay removed, however the delete file was written."""

import pytest

from harness import audit, formats
from harness.engines import ENGINES, read_rows
from harness.handmade import POSITION_DELETES, path_bounds

DELTA = {"file_path": "DELTA_BYTE_ARRAY", "pos": "DELTA_BINARY_PACKED"}
DELTA_LENGTH = DELTA | {"file_path": "DELTA_LENGTH_BYTE_ARRAY"}
ENCODINGS = {
    "plain": {"use_dictionary": False},
    "dictionary": {},
    "delta": {"use_dictionary": False, "column_encoding": DELTA},
    "delta-length": {"use_dictionary": False, "column_encoding": DELTA_LENGTH},
}
LAYOUTS = {
    **{
        f"{name}-v{page}-{'nullable' if nullable else 'required'}": options
        | {"data_page_version": f"{page}.0", "nullable": nullable}
        for name, options in ENCODINGS.items()
        for page in (1, 2)
        for nullable in (False, True)
    },
    **{codec: {"compression": codec} for codec in ("none", "snappy", "gzip", "zstd", "lz4")},
    "row-column": {"with_row": True},
    "many-row-groups": {"row_group_size": 7},
    "many-pages": {"data_page_size": 1, "write_batch_size": 10},
}


def read_ids(folder, engine="duckdb"):
    return sorted(row["id"] for row in read_rows(folder, engine))


def commit_with_deletes(table, name="data/deletes.parquet", **options):
    """Returns the ids that are left."""
    a, b = table.data("data/a.parquet", range(300)), table.data("data/b.parquet", range(300, 600))
    table.commit(
        a, b, table.position_deletes(name, (a, range(0, 300, 3)), (b, [0, 299]), **options)
    )
    return [id_ for id_ in range(300) if id_ % 3] + list(range(301, 599))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_parquet_deletes_apply(table, replicate, layout):
    left = commit_with_deletes(table, **LAYOUTS[layout])
    assert audit.ids(replicate(table.uri)) == left


@pytest.mark.parametrize("codec", formats.AVRO_CODECS)
def test_avro_deletes_apply(table, replicate, codec):
    left = commit_with_deletes(table, "data/deletes.avro", write=formats.avro_deletes, codec=codec)
    assert audit.ids(replicate(table.uri)) == left


@pytest.mark.parametrize("engine", ENGINES)
def test_deletes_apply_on_a_cold_mount(floefs, table, engine):
    left = commit_with_deletes(table)
    assert read_ids(floefs.mount(table.uri, "--no-background").path, engine) == left


@pytest.mark.parametrize("kind", ["parquet", "vector"])
def test_deleted_rows_stay_deleted_after_a_remount_elsewhere(floefs, new_table, replicate, kind):
    table = new_table(version=3 if kind == "vector" else 2)
    data = table.data("data/a.parquet", range(5))
    if kind == "vector":
        table.commit(data, *table.vectors("data/deletes.puffin", (data, [1, 3])))
    else:
        table.commit(data, table.position_deletes("data/deletes.parquet", (data, [1, 3])))
    first = replicate(table.uri)
    assert audit.ids(first) == [0, 2, 4]
    floefs.succeed("unmount", first)

    second = floefs.mount(table.uri, at="another/longer/path").path
    assert audit.ids(second) == [0, 2, 4]
    assert read_ids(second, "pyiceberg") == [0, 2, 4]


@pytest.mark.parametrize("at", ["m", "m" * 250], ids=["short", "long"])
def test_rewritten_delete_file_has_its_new_size_and_layout(table, replicate, at):
    data = table.data("data/a.parquet", range(50))
    deletes = table.position_deletes(
        "data/deletes.parquet", (data, range(1, 50)), row_group_size=1, with_row=True
    )
    size = deletes["file_size_in_bytes"]
    stale = {
        "split_offsets": [4, size - 100],
        "column_sizes": [{"key": formats.PATH_ID, "value": size - 100}],
    }
    table.commit(data, deletes | stale)

    folder = replicate(table.uri, at=at)
    (file,) = audit.live_files(folder, POSITION_DELETES)
    assert file["file_size_in_bytes"] == len(audit.contents(file)) != size
    assert sum(pair["value"] for pair in file["column_sizes"]) < file["file_size_in_bytes"]
    assert audit.ids(folder) == read_ids(folder) == [0]


@pytest.mark.parametrize("bounds", ["truncated", "absent", "under-duckdbs-key"])
def test_path_bounds_become_exact(table, replicate, bounds):
    data = table.data("data/a.parquet", range(4))
    path = data["file_path"]
    recorded = {
        "truncated": path_bounds(path[:16], path[:15] + chr(ord(path[15]) + 1)),
        "absent": {"lower_bounds": None, "upper_bounds": None},
        "under-duckdbs-key": path_bounds(path, path, key=audit.PATH_KEYS[1]),
    }
    deletes = table.position_deletes("data/deletes.parquet", (data, [1, 2]))
    table.commit(data, deletes | recorded[bounds])

    folder = replicate(table.uri)
    (file,) = audit.live_files(folder, POSITION_DELETES)
    assert set(audit.bounds(file, "lower", "upper")) == {f"file://{folder}/data/a.parquet"}
    assert read_ids(folder, "pyiceberg") == [0, 3]


def test_deletes_over_two_roots_are_sorted_anew(table, lake, replicate):
    outside = table.data(f"{lake}/a-root/x.parquet", range(4))
    inside = table.data("data/x.parquet", range(4, 8))
    assert outside["file_path"] < inside["file_path"]
    deletes = table.position_deletes("data/deletes.parquet", (outside, [0, 1]), (inside, [3]))
    table.commit(outside, inside, deletes)

    folder = replicate(table.uri)
    (file,) = audit.live_files(folder, POSITION_DELETES)
    assert audit.deleted_rows(file)[0] == (f"file://{folder}/data/x.parquet", 3)
    assert audit.ids(folder) == read_ids(folder, "pyiceberg") == [2, 3, 4, 5, 6]


def test_referenced_data_file_is_mapped_in_v2(table, replicate):
    data = table.data("data/a.parquet", range(3))
    deletes = table.position_deletes("data/deletes.parquet", (data, [0]))
    table.commit(data, deletes | {"referenced_data_file": data["file_path"]})

    folder = replicate(table.uri)
    (file,) = audit.live_files(folder, POSITION_DELETES)
    assert file["referenced_data_file"] == f"file://{folder}/data/a.parquet"
    assert audit.ids(folder) == [1, 2]


def test_deletes_for_a_file_that_is_gone_do_no_harm(table, replicate):
    kept, gone = table.data("data/a.parquet", range(3)), table.data("data/b.parquet", range(3))
    table.commit(kept, table.position_deletes("data/deletes.parquet", (kept, [0]), (gone, [1])))
    table.remove(gone["file_path"])
    assert audit.ids(replicate(table.uri)) == [1, 2]
