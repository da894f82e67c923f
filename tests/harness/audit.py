"""A strict reader of mounted tables, which checks all that any engine relies on as it goes.

Engines each forgive something else: a stale size, a wrong bound, unsorted deletes. This forgives
none of them, reads any table whatever its schema, and costs no process. Equality deletes are
not applied.
"""

import io
import os
from collections import defaultdict

import fastavro
import pyarrow.parquet as pq

from harness import formats, served
from harness.handmade import DATA, DELETED, POSITION_DELETES

PATH_KEYS = (formats.PATH_ID, 2147483646)  # DuckDB writes the second.
FOLDER_PROPERTIES = [
    f"write.{kind}.path" for kind in ("data", "metadata", "object-storage", "folder-storage")
]


def inside(folder, uri):
    path = served.local_path(uri)
    assert os.path.normpath(path) == uri.removeprefix("file://"), f"{uri} is not in normal form"
    assert path.is_relative_to(folder), f"{uri} leads outside {folder}"
    return path


def check_metadata(folder):
    document = served.metadata(folder)
    assert document["location"] == f"file://{folder}"
    for name in document.get("properties", {}).keys() & FOLDER_PROPERTIES:
        inside(folder, document["properties"][name])
    for entry in document.get("metadata-log", []):
        assert inside(folder, entry["metadata-file"]).exists()
    for entry in document.get("statistics", []) + document.get("partition-statistics", []):
        inside(folder, entry["statistics-path"])
    for snapshot in document.get("snapshots", []):
        for uri in snapshot.get("manifests") or [snapshot["manifest-list"]]:
            inside(folder, uri)
    return document


def manifest_uris(folder, snapshot_id=None):
    document = check_metadata(folder)
    wanted = snapshot_id or document.get("current-snapshot-id")
    if wanted in (None, -1):
        return []
    (snapshot,) = (each for each in document["snapshots"] if each["snapshot-id"] == wanted)
    if "manifest-list" not in snapshot:
        return snapshot["manifests"]
    manifests = served.avro_records(snapshot["manifest-list"])
    for manifest in manifests:
        path = inside(folder, manifest["manifest_path"])
        assert manifest["manifest_length"] == path.stat().st_size == len(path.read_bytes())
    return [manifest["manifest_path"] for manifest in manifests]


def entries(folder, snapshot_id=None):
    """Those of a snapshot's manifests, DELETED ones included."""
    found = [e for uri in manifest_uris(folder, snapshot_id) for e in served.avro_records(uri)]
    for file in (entry["data_file"] for entry in found):
        inside(folder, file["file_path"])
        for uri in (file.get("referenced_data_file"), *bounds(file, "lower", "upper")):
            if uri:
                inside(folder, uri)
    return found


def live_files(folder, content, snapshot_id=None):
    files = [e["data_file"] for e in entries(folder, snapshot_id) if e["status"] != DELETED]
    return [file for file in files if file.get("content", DATA) == content]


def bounds(file, *sides):
    pairs = [pair for side in sides for pair in file.get(f"{side}_bounds") or []]
    return [pair["value"].decode() for pair in pairs if pair["key"] in PATH_KEYS]


def contents(file):
    return served.local_path(file["file_path"]).read_bytes()


def vector_rows(file, data):
    path, offset = file["referenced_data_file"], file["content_offset"]
    if data.startswith(formats.PUFFIN_MAGIC):
        (blob,) = (b for b in formats.puffin_footer(data)["blobs"] if b["offset"] == offset)
        assert blob["properties"]["referenced-data-file"] == path
    blob_bytes = data[offset : offset + file["content_size_in_bytes"]]
    return [(path, pos) for pos in formats.vector_positions(blob_bytes)]


def deleted_rows(file):
    """The (path, position) pairs of a delete file, which its manifest must describe exactly."""
    data = contents(file)
    assert file["file_size_in_bytes"] == len(data), f"stale size for {file['file_path']}"
    assert all(offset < len(data) for offset in file.get("split_offsets") or [])
    file_format = file["file_format"].upper()
    if file_format == "PUFFIN":
        return vector_rows(file, data)

    stream = io.BytesIO(data)
    is_avro = file_format == "AVRO"
    records = fastavro.reader(stream) if is_avro else pq.ParquetFile(stream).read().to_pylist()
    rows = [(record["file_path"], record["pos"]) for record in records]
    assert rows == sorted(rows), f"{file['file_path']} is not sorted"
    assert set(bounds(file, "lower")) == {rows[0][0]}
    assert set(bounds(file, "upper")) == {rows[-1][0]}
    if referenced := file.get("referenced_data_file"):
        assert rows[0][0] == rows[-1][0] == referenced
    return rows


def live_positions(folder, snapshot_id=None):
    """Each live data file, with the positions in it that no position delete names."""
    deleted = defaultdict(set)
    for file in live_files(folder, POSITION_DELETES, snapshot_id):
        for path, pos in deleted_rows(file):
            deleted[path].add(pos)
    for path in deleted:
        inside(folder, path)
    return [
        (file, sorted(set(range(file["record_count"])) - deleted[file["file_path"]]))
        for file in live_files(folder, DATA, snapshot_id)
    ]


def ids(folder, snapshot_id=None):
    """The sorted values of the column id in the live rows."""
    found = []
    for file, positions in live_positions(folder, snapshot_id):
        column = pq.ParquetFile(io.BytesIO(contents(file))).read()["id"].to_pylist()
        found += [column[pos] for pos in positions]
    return sorted(found)
