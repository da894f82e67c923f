"""Writes a primary file by file, for the layouts and faults that no writer produces on demand.

A table has one column, id. Files are described by the dicts that go into manifests and manifest
lists, so a test can change any field before it commits them.
"""

import copy
import gzip
import json
import uuid
from pathlib import Path

from harness import formats
from harness.formats import PATH_ID, field, optional, record

EXISTING, ADDED, DELETED = range(3)
DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)
SCHEMA = {
    "type": "struct",
    "schema-id": 0,
    "fields": [{"id": 1, "name": "id", "required": True, "type": "long"}],
}
# The fields that format v1 lacks.
SINCE_V2 = {3, 4, 134, 135, 143, 144, 145, 515, 516, 517}


def int_map(key_id, value_id, type_):
    pair = (field(key_id, "key", "int"), field(value_id, "value", type_))
    return {"type": "array", "logicalType": "map", "items": record(f"k{key_id}_v{value_id}", *pair)}


FILE_FIELDS = [
    field(134, "content", "int"),
    field(100, "file_path", "string"),
    field(101, "file_format", "string"),
    field(102, "partition", record("r102")),
    field(103, "record_count", "long"),
    field(104, "file_size_in_bytes", "long"),
    optional(108, "column_sizes", int_map(117, 118, "long")),
    optional(125, "lower_bounds", int_map(126, 127, "bytes")),
    optional(128, "upper_bounds", int_map(129, 130, "bytes")),
    optional(132, "split_offsets", {"type": "array", "items": "long", "element-id": 133}),
    optional(135, "equality_ids", {"type": "array", "items": "int", "element-id": 136}),
    optional(143, "referenced_data_file", "string"),
    optional(144, "content_offset", "long"),
    optional(145, "content_size_in_bytes", "long"),
]
ENTRY_FIELDS = [
    field(0, "status", "int"),
    optional(1, "snapshot_id", "long"),
    optional(3, "sequence_number", "long"),
    optional(4, "file_sequence_number", "long"),
]
LIST_FIELDS = [
    field(500, "manifest_path", "string"),
    field(501, "manifest_length", "long"),
    field(502, "partition_spec_id", "int"),
    field(517, "content", "int"),
    field(515, "sequence_number", "long"),
    field(516, "min_sequence_number", "long"),
    field(503, "added_snapshot_id", "long"),
    field(504, "added_files_count", "int"),
    field(505, "existing_files_count", "int"),
    field(506, "deleted_files_count", "int"),
    field(512, "added_rows_count", "long"),
    field(513, "existing_rows_count", "long"),
    field(514, "deleted_rows_count", "long"),
]


def path_bounds(lower, upper, key=PATH_ID):
    return {
        "lower_bounds": [{"key": key, "value": lower.encode()}],
        "upper_bounds": [{"key": key, "value": upper.encode()}],
    }


class Storage:
    """Local paths, and any bucket of one S3 server under any of S3's schemes."""

    def __init__(self, server):
        self._client = server.client

    def put(self, uri, contents):
        if "://" in uri:
            self._client.put_object(**self._address(uri), Body=contents)
        else:
            Path(uri).parent.mkdir(parents=True, exist_ok=True)
            Path(uri).write_bytes(contents)

    def get(self, uri):
        if "://" in uri:
            return self._client.get_object(**self._address(uri))["Body"].read()
        return Path(uri).read_bytes()

    def delete(self, uri):
        if "://" in uri:
            self._client.delete_object(**self._address(uri))
        else:
            Path(uri).unlink()

    def put_folder(self, uri, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{uri}/{path.relative_to(folder)}", path.read_bytes())

    @staticmethod
    def _address(uri):
        bucket, key = uri.split("://", 1)[1].split("/", 1)
        return {"Bucket": bucket, "Key": key}


class Table:
    """Stored at `uri`, though its files may record another `location`.

    A file's `name` is relative to the location, or else a whole URI. Snapshot ids count from 1
    and double as sequence numbers. `metadata`, the three lists of fields and the Avro `header`
    may be changed at any time, and apply to what is written next.
    """

    def __init__(self, storage, uri, location=None, version=2, codec="deflate"):
        self.storage, self.uri, self.location = storage, uri, location or uri
        self.version, self.codec = version, codec
        self.file_fields, self.entry_fields, self.list_fields = (
            [each for each in fields if version > 1 or each["field-id"] not in SINCE_V2]
            for fields in (FILE_FIELDS, ENTRY_FIELDS, LIST_FIELDS)
        )
        self.header = {"format-version": str(version)}
        self.metadata = self._empty_metadata()
        self._next_id = 1

    def recorded(self, name):
        return name if "://" in name or name.startswith("/") else f"{self.location}/{name}"

    def stored(self, name):
        path = self.recorded(name)
        is_inside = path.startswith(f"{self.location}/")
        return self.uri + path.removeprefix(self.location) if is_inside else path

    def put(self, name, contents):
        self.storage.put(self.stored(name), contents)

    def get(self, name):
        return self.storage.get(self.stored(name))

    def remove(self, name):
        self.storage.delete(self.stored(name))

    def file(self, name, contents, content, record_count, file_format="PARQUET"):
        self.put(name, contents)
        return {
            "content": content,
            "file_path": self.recorded(name),
            "file_format": file_format,
            "partition": {},
            "record_count": record_count,
            "file_size_in_bytes": len(contents),
            "snapshot_id": self._next_id,
        }

    def data(self, name, ids):
        return self.file(name, formats.parquet_ids(ids), DATA, len(ids))

    def position_deletes(self, name, *targets, write=formats.parquet_deletes, **options):
        """Each target is a data file and its positions. The name's ending gives the format."""
        rows = sorted((file["file_path"], pos) for file, positions in targets for pos in positions)
        file_format = name.rsplit(".", 1)[1].upper()
        file = self.file(name, write(rows, **options), POSITION_DELETES, len(rows), file_format)
        return file | path_bounds(rows[0][0], rows[-1][0])

    def equality_deletes(self, name, ids):
        file = self.file(name, formats.parquet_ids(ids), EQUALITY_DELETES, len(ids))
        return file | {"equality_ids": [1]}

    def vectors(self, name, *targets, **options):
        """One Puffin file, described once for each target."""
        by_path = {file["file_path"]: positions for file, positions in targets}
        contents, blobs = formats.puffin(by_path, **options)
        file = self.file(name, contents, POSITION_DELETES, 0, "PUFFIN")
        return [
            file
            | {"record_count": len(positions), "referenced_data_file": path}
            | {"content_offset": blob["offset"], "content_size_in_bytes": blob["length"]}
            for (path, positions), blob in zip(by_path.items(), blobs, strict=True)
        ]

    def manifest(self, *files):
        """Of data files, or of delete files. A file's "status" overrides the natural one."""
        entries = [self._entry(file) for file in files]
        is_deletes = files[0]["content"] != DATA
        data_file = field(2, "data_file", record("r2", *self.file_fields))
        header = self.header | {
            "schema": json.dumps(SCHEMA),
            "partition-spec": "[]",
            "partition-spec-id": "0",
            "content": "deletes" if is_deletes else "data",
        }
        schema = record("manifest_entry", *self.entry_fields, data_file)
        contents = formats.avro(schema, entries, self.codec, header)
        name = f"metadata/{uuid.uuid4()}-m0.avro"
        self.put(name, contents)

        described = {
            "manifest_path": self.recorded(name),
            "manifest_length": len(contents),
            "partition_spec_id": 0,
            "content": int(is_deletes),
            "sequence_number": self._next_id,
            "min_sequence_number": min(file["snapshot_id"] for file in files),
            "added_snapshot_id": self._next_id,
        }
        for status, word in enumerate(("existing", "added", "deleted")):
            counts = [e["data_file"]["record_count"] for e in entries if e["status"] == status]
            described |= {f"{word}_files_count": len(counts), f"{word}_rows_count": sum(counts)}
        return described

    def snapshot(self, *manifests, inline=False):
        """Makes a new current snapshot of these manifests, without publishing it."""
        id_ = self._next_id
        self._next_id += 1
        snapshot = {
            "snapshot-id": id_,
            "timestamp-ms": self.metadata["last-updated-ms"],
            "summary": {"operation": "overwrite"},
            "schema-id": 0,
        }
        if inline:
            snapshot["manifests"] = [manifest["manifest_path"] for manifest in manifests]
        else:
            snapshot["manifest-list"] = self.recorded(f"metadata/snap-{id_}.avro")
            schema = record("manifest_file", *self.list_fields)
            contents = formats.avro(schema, manifests, self.codec, self.header)
            self.put(snapshot["manifest-list"], contents)
        if self.version > 1:
            snapshot["sequence-number"] = self.metadata["last-sequence-number"] = id_
        self.metadata["snapshots"].append(snapshot)
        self.metadata["current-snapshot-id"] = id_
        self.metadata["refs"] = {"main": {"snapshot-id": id_, "type": "branch"}}
        return snapshot

    def stage(self, *files):
        """Makes a new current snapshot of exactly these files, without publishing it."""
        data = [file for file in files if file["content"] == DATA]
        deletes = [file for file in files if file["content"] != DATA]
        return self.snapshot(*(self.manifest(*group) for group in (data, deletes) if group))

    def publish(self, name=None):
        """Writes the metadata, gzipped if the name says so. By default it is vN, with a hint."""
        if not name:
            self.put("metadata/version-hint.text", str(self._next_id).encode())
            name = f"v{self._next_id}.metadata.json"
        contents = json.dumps(self.metadata).encode()
        self.put(f"metadata/{name}", gzip.compress(contents) if ".gz" in name else contents)
        return self.stored(f"metadata/{name}")

    def commit(self, *files):
        snapshot = self.stage(*files)
        self.publish()
        return snapshot

    def _entry(self, file):
        id_ = file["snapshot_id"]
        entry = {
            "status": ADDED if id_ == self._next_id else EXISTING,
            "sequence_number": id_,
            "file_sequence_number": id_,
        }
        # The Avro writer takes from each dict only what the schema names.
        return entry | file | {"data_file": file}

    def _empty_metadata(self):
        metadata = {
            "format-version": self.version,
            "table-uuid": str(uuid.uuid4()),
            "location": self.location,
            "last-updated-ms": 1_700_000_000_000,
            "last-column-id": 1,
            "current-schema-id": 0,
            "schemas": [copy.deepcopy(SCHEMA)],
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "last-partition-id": 999,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {},
            "snapshots": [],
        }
        if self.version == 1:
            return metadata | {"schema": copy.deepcopy(SCHEMA), "partition-spec": []}
        return metadata | ({"next-row-id": 0} if self.version > 2 else {})
