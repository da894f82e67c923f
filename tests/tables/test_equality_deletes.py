"""Equality deletes hold no paths, so they are copied as they are."""

from harness import audit
from harness.engines import read_rows
from harness.handmade import EQUALITY_DELETES


def test_equality_deletes_are_byte_identical_and_apply(table, replicate):
    data = table.data("data/a.parquet", range(6))
    table.commit(data)
    by_value = table.equality_deletes("data/equality.parquet", [1, 4])
    table.commit(data, by_value, table.position_deletes("data/position.parquet", (data, [0])))

    folder = replicate(table.uri)
    (file,) = audit.live_files(folder, EQUALITY_DELETES)
    assert audit.contents(file) == table.get("data/equality.parquet")
    assert file["file_size_in_bytes"] == by_value["file_size_in_bytes"]
    assert read_rows(folder) == [{"id": 2}, {"id": 3}, {"id": 5}]


def test_equality_deletes_in_orc_are_not_refused(table, replicate):
    data = table.data("data/a.parquet", range(6))
    contents = b"ORC, which is never parsed"
    deletes = table.file("data/equality.orc", contents, EQUALITY_DELETES, 1, "ORC")
    table.commit(data, deletes | {"equality_ids": [1]})
    assert (replicate(table.uri) / "data/equality.orc").read_bytes() == contents
