"""Every form of metadata is served, and what floefs does not know is kept."""

import io

import fastavro
import pytest

from harness import audit, formats, served
from harness.formats import field, optional, record

UNKNOWN_TYPE = record(
    "future",
    field(9001, "tags", {"type": "map", "values": ["null", "string", "double"]}),
    field(9002, "digest", {"type": "fixed", "name": "digest", "size": 4}),
    field(9003, "level", {"type": "enum", "name": "level", "symbols": ["LOW", "HIGH"]}),
    field(9004, "flags", {"type": "array", "items": "boolean"}),
    field(9005, "ratio", "float"),
)
UNKNOWN_VALUE = {
    "tags": {"a": None, "b": "s3://looks/like/a/path", "c": 0.5},
    "digest": b"\x00\x01\xfe\xff",
    "level": "HIGH",
    "flags": [True, False],
    "ratio": 0.25,
}


def parse_avro(contents):
    """The header without its codec, and the records."""
    reader = fastavro.reader(io.BytesIO(contents))
    return reader.metadata | {"avro.codec": None}, list(reader)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("codec", formats.AVRO_CODECS)
def test_manifests_are_read_under_every_codec(new_table, replicate, codec, version):
    table = new_table(version=version, codec=codec)
    table.commit(*(table.data(f"data/{n}.parquet", [n]) for n in range(3)))
    folder = replicate(table.uri)
    assert served.metadata(folder)["format-version"] == version
    assert audit.ids(folder) == [0, 1, 2]


def test_unknown_json_fields_are_kept(table, replicate):
    snapshot = table.stage(table.data("data/a.parquet", [0]))
    unknown = {"largest": 2**63 - 1, "text": "caf\u00e9 \u0000 \U0001f9ca", "list": [None, 0.1, {}]}
    snapshot["x-future"] = table.metadata["x-future"] = unknown
    table.metadata["properties"]["comment"] = f"first written at {table.uri}"
    table.publish()

    folder = replicate(table.uri)
    snapshot["manifest-list"] = f"file://{folder}/metadata/snap-1.avro"
    assert served.metadata(folder) == table.metadata | {"location": f"file://{folder}"}


def test_unknown_avro_fields_and_header_metadata_are_kept(table, replicate):
    table.header["x-writer"] = "a future writer \u2744"
    table.file_fields.insert(1, optional(9000, "future", UNKNOWN_TYPE))
    table.entry_fields.append(optional(9010, "entry_note", "string"))
    table.list_fields.insert(0, optional(9020, "future", UNKNOWN_TYPE))
    unknown = {"future": UNKNOWN_VALUE, "entry_note": "kept"}
    manifest = table.manifest(table.data("data/a.parquet", [0]) | unknown)
    snapshot = table.snapshot(manifest | unknown)
    table.publish()

    folder = replicate(table.uri)
    path = folder / manifest["manifest_path"].removeprefix(f"{table.uri}/")
    header, (entry,) = parse_avro(table.get(manifest["manifest_path"]))
    assert (entry["entry_note"], entry["data_file"]["future"]) == ("kept", UNKNOWN_VALUE)
    entry["data_file"]["file_path"] = f"file://{folder}/data/a.parquet"
    assert parse_avro(path.read_bytes()) == (header, [entry])

    header, (listed,) = parse_avro(table.get(snapshot["manifest-list"]))
    listed |= {"manifest_path": f"file://{path}", "manifest_length": path.stat().st_size}
    assert parse_avro((folder / "metadata/snap-1.avro").read_bytes()) == (header, [listed])


def test_snapshot_without_manifests_is_empty(table, replicate):
    table.commit()
    folder = replicate(table.uri)
    assert served.avro_records(served.metadata(folder)["snapshots"][0]["manifest-list"]) == []
