"""Past a documented limit comes a refusal that names it, within a cap on memory and CPU."""

import gzip
import json
import os
import struct

import pyarrow as pa
import pytest

from harness import formats
from harness.caps import capped
from harness.formats import AVRO_SYNC, encode, field, record
from harness.handmade import POSITION_DELETES, Table
from harness.scripted import Reply, ScriptedRest, is_top_listing

MIB, GIB = 1 << 20, 1 << 30
LIST_FIELDS = (field(500, "manifest_path", "string"), field(501, "manifest_length", "long"))
zstd = formats.AVRO_CODECS["zstandard"]


@pytest.fixture
def prefetch(floefs):
    return lambda source: floefs.run(
        "prefetch", source, "--cache", floefs.cache, wrapper=capped(floefs)
    )


def assert_refused(result, *words):
    assert result.returncode == 1, result
    assert [word for word in words if word not in result.stderr] == [], result.stderr


@pytest.fixture
def table(storage, tmp_path):
    return Table(storage, f"{tmp_path}/t")


def commit_with(table, kind):
    """Commits a table that has a file of this kind, and returns its path for the test to fill."""
    data = table.data("data/a.parquet", [0])
    manifests = [table.manifest(data)]
    deletes = table.file(f"data/deletes.{kind}", b"", POSITION_DELETES, 0, kind.upper())
    if kind in ("parquet", "avro", "puffin"):
        manifests.append(table.manifest(deletes))
    snapshot = table.snapshot(*manifests)
    paths = {
        "json": table.publish(),
        "list": snapshot["manifest-list"],
        "manifest": manifests[0]["manifest_path"],
        "data": data["file_path"],
    }
    return paths.get(kind, deletes["file_path"])


def avro_list(*fields, blocks=b""):
    return formats.avro(record("r", *LIST_FIELDS, *fields), [], "zstandard") + blocks


def block(count, stored):
    return encode("long", count) + encode("bytes", stored) + AVRO_SYNC


def padded_blocks(count, mib):
    """A list whose every block is one record of that size."""
    start = encode("string", "m.avro") + encode("long", 1) + encode("long", mib * MIB)
    stored = zstd(start) + zstd(bytes(MIB)) * mib
    return avro_list(field(9, "padding", "bytes"), blocks=block(1, stored) * count)


def nested(levels):
    return {"type": "array", "items": nested(levels - 1)} if levels else "long"


def doubling(levels):
    """A small schema for a type of 2**levels longs."""
    if levels == 0:
        return record("d0", field(1, "a", "long"))
    halves = field(1, "a", doubling(levels - 1)), field(2, "b", f"d{levels - 1}")
    return record(f"d{levels}", *halves)


def claiming_rows(count):
    return formats.avro_deletes([], "null") + block(count, b"")


def puffin(footer):
    return b"PFA1PFA1" + footer + struct.pack("<II", len(footer), 1) + b"PFA1"


def thrift(*fields):
    """A struct of (id, value) pairs. Bytes are a struct, and a list is of structs."""
    parts = []
    for id_, value in fields:
        if isinstance(value, int):
            kind, contents = 6, encode("long", value)
        elif isinstance(value, str):
            kind, contents = 8, varint(len(value)) + value.encode()
        elif isinstance(value, list):
            kind, contents = 9, b"\xfc" + varint(len(value)) + b"".join(value)
        else:
            kind, contents = 12, value
        parts.append(bytes([kind]) + encode("long", id_) + contents)
    return b"".join(parts) + b"\0"


def varint(number):
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 0x7F else bytes([number])


def nested_struct(levels):
    return thrift((99, nested_struct(levels - 1))) if levels else thrift()


def parquet(footer, pages=b""):
    return b"PAR1" + pages + footer + struct.pack("<I", len(footer)) + b"PAR1"


def chunk(type_=0, rows=0, size=0):
    return thrift((3, thrift((1, type_), (4, 0), (5, rows), (7, size), (9, 4))))


def parquet_deletes(rows, page=b""):
    """The page is that of the paths."""
    schema = [thrift((5, 2)), thrift((1, 6), (4, "file_path")), thrift((1, 2), (4, "pos"))]
    group = thrift((1, [chunk(6, rows, len(page)), chunk(2, rows)]), (3, rows))
    return parquet(thrift((2, schema), (3, rows), (4, [group])), page)


def page_header(size):
    return thrift((1, 0), (2, size), (3, 0), (5, thrift((1, 1), (2, 0))))


# The kind of file, what makes its contents, and the words that name the limit.
CONTENTS = {
    "metadata-expanded": ("json", lambda: gzip.compress(b" " * MIB) * 8192, f"{GIB} bytes"),
    "json-values": (
        "json",
        lambda: zstd(b"[") + zstd(b"{}," * MIB) * 17 + zstd(b"{}]"),
        f"{2**25} values",
    ),
    "json-depth": ("json", lambda: b"[" * MIB, "2048 levels"),
    "path": (
        "list",
        lambda: avro_list(blocks=block(1, zstd(encode("string", "p" * 8193) + b"\0"))),
        "8 KiB",
    ),
    "avro-header": (
        "list",
        lambda: formats.avro("long", [], header={"k": " " * 64 * MIB}),
        "64 MiB",
    ),
    "avro-schema": ("list", lambda: avro_list(field(9, "n" * 16 * MIB, "long")), "16 MiB"),
    "avro-depth": ("list", lambda: avro_list(field(9, "n", nested(63))), "64 levels"),
    "avro-types": ("list", lambda: avro_list(field(9, "n", ["long"] * 100_000)), "100000 types"),
    "avro-types-by-name": ("list", lambda: avro_list(field(9, "n", doubling(40))), "100000 types"),
    "avro-namespace": (
        "list",
        lambda: avro_list(field(9, "n", record("n" * 1025 + ".r"))),
        "1 KiB",
    ),
    "avro-block": ("list", lambda: padded_blocks(1, mib=8192), f"{GIB} bytes"),
    "avro-blocks": ("list", lambda: padded_blocks(10_000, mib=8), "4 GiB"),
    "list-records": ("list", lambda: avro_list(blocks=block(2**23, b"") * 3), f"{2**24} records"),
    "manifest-records": ("manifest", lambda: claiming_rows(2**24 + 1), f"{2**24} records"),
    "avro-rows": ("avro", lambda: claiming_rows(2**28 + 1), f"{2**28} records"),
    "parquet-rows": ("parquet", lambda: parquet_deletes(2**28 + 1), f"{2**28} rows"),
    "parquet-footer": ("parquet", lambda: parquet(bytes(64 * MIB + 1)), f"{64 * MIB} bytes"),
    "parquet-footer-depth": ("parquet", lambda: parquet(nested_struct(35)), "32 levels"),
    "parquet-page-depth": ("parquet", lambda: parquet_deletes(1, nested_struct(35)), "32 levels"),
    "parquet-page": (
        "parquet",
        lambda: parquet_deletes(1, page_header(256 * MIB + 1)),
        f"{256 * MIB} bytes",
    ),
    "parquet-columns": (
        "parquet",
        lambda: parquet(thrift((2, [thrift((1, 2))] * (2**17 + 2)))),
        f"{2**17} columns",
    ),
    "parquet-row-groups": (
        "parquet",
        lambda: parquet(thrift((4, [thrift((3, 0))] * (2**20 + 1)))),
        f"{2**20} row groups",
    ),
    "parquet-chunks": (
        "parquet",
        lambda: parquet(thrift((4, [thrift((1, [chunk()] * (2**21 + 1)))]))),
        f"{2**21} column chunks",
    ),
    "puffin-footer": (
        "puffin",
        lambda: puffin(pa.compress(bytes(129 * MIB), "lz4", asbytes=True)),
        f"{128 * MIB} bytes",
    ),
}


@pytest.mark.parametrize("limit", CONTENTS)
def test_contents_past_a_limit_are_refused(prefetch, table, limit):
    kind, make, words = CONTENTS[limit]
    path = commit_with(table, kind)
    table.put(path, make())
    assert_refused(prefetch(table.uri), path, words)


@pytest.mark.parametrize(
    ("kind", "limit", "words"),
    [
        ("json", GIB, "1 GiB"),
        *((kind, 4 * GIB, "4 GiB") for kind in ("list", "manifest", "parquet", "avro", "puffin")),
        ("data", 8192 * GIB, "8 TiB"),
    ],
)
def test_file_past_a_limit_is_refused_unfetched(floefs, prefetch, table, kind, limit, words):
    path = commit_with(table, kind)
    os.truncate(path, limit + 1)
    assert_refused(prefetch(table.uri), path, words)
    assert sum(file.stat().st_blocks * 512 for file in floefs.cache.rglob("*")) < limit / 4


def test_distinct_paths_past_the_limit_are_refused(prefetch, storage, tmp_path):
    table = Table(storage, f"{tmp_path}/t", location="/" + "t" * 8100)
    rows = [(table.recorded(str(number)), 0) for number in range(33_200)]
    contents = formats.parquet_deletes(rows, compression="zstd", use_dictionary=False)
    table.put(commit_with(table, "parquet"), contents)
    assert_refused(prefetch(table.uri), "256 MiB")


def test_bounds_past_the_limit_are_refused(prefetch, table):
    data = table.data("data/a.parquet", [0])
    bounds = {"lower_bounds": [{"key": 1, "value": b""}] * 100_001}
    table.commit(data, table.position_deletes("data/d.parquet", (data, [0])) | bounds)
    assert_refused(prefetch(table.uri), "100000 columns")


def test_long_text_is_not_taken_for_many_values(prefetch, table):
    table.metadata["properties"]["note"] = '"' + "," * 2**25
    table.put(commit_with(table, "json"), zstd(json.dumps(table.metadata).encode()))
    assert prefetch(table.uri).returncode == 0


def commit_list_with(table, type_, value):
    """Commits a table whose list has one more field, whose encoded value is given."""
    manifest = table.manifest(table.data("data/a.parquet", [0]))
    stored = zstd(encode(record("r", *LIST_FIELDS), manifest) + value)
    contents = avro_list(field(9, "more", type_), blocks=block(1, stored))
    table.put(table.snapshot(manifest)["manifest-list"], contents)
    table.publish()


def test_fields_that_take_no_bytes_take_no_time(prefetch, table):
    item = record("item", field(0, "n", "long"), *(field(i, "f", "null") for i in range(1, 20_000)))
    commit_list_with(
        table, {"type": "array", "items": item}, encode("bytes", bytes(8 * MIB)) + b"\0"
    )
    assert prefetch(table.uri).returncode == 0


def test_long_field_name_is_not_copied_for_each_use(prefetch, table):
    named = record("named", {"name": "n" * MIB, "type": "long"})
    uses = (field(i, "f", "named") for i in range(1, 5000))
    commit_list_with(table, record("uses", field(0, "f", named), *uses), bytes(5000))
    assert prefetch(table.uri).returncode == 0


def test_folders_past_the_limit_are_refused(prefetch, tmp_path):
    tmp_path.joinpath("lake", *"f" * 34).mkdir(parents=True)
    assert_refused(prefetch(tmp_path / "lake"), "32 folders deep")


@pytest.fixture
def server():
    with ScriptedRest() as server:
        yield server


def test_namespaces_nested_past_the_limit_are_refused(prefetch, server, table):
    server.tables[(*"n" * 17, "t")] = commit_with(table, "json")
    assert_refused(prefetch(server.source), "16 deep")


def test_catalog_reply_past_the_limit_is_refused(prefetch, server):
    server.override(Reply(body=b" " * (64 * MIB + 1)), is_top_listing)
    assert_refused(prefetch(server.source), "64 MiB")


def test_store_reply_past_the_limit_is_refused(floefs, prefetch, server):
    server.override(Reply(body=b" " * (64 * MIB + 1)))
    floefs.env["AWS_ENDPOINT_URL"] = server.url
    assert_refused(prefetch("s3://lake/t"), "64 MiB")
