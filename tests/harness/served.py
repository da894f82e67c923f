"""Reads a mounted table's metadata with plain JSON and Avro parsers, which forgive nothing."""

import json
from pathlib import Path

import fastavro


def local_path(uri):
    """Iceberg's paths are never percent-decoded."""
    assert uri.startswith("file:///"), f"{uri} is not local"
    return Path(uri.removeprefix("file://"))


def avro_records(uri):
    with local_path(uri).open("rb") as stream:
        return list(fastavro.reader(stream))


def metadata(folder):
    """The version that the hint names."""
    version = (folder / "metadata/version-hint.text").read_text()
    return json.loads((folder / f"metadata/v{version}.metadata.json").read_text())


def manifests(folder):
    """The entries of every snapshot's manifest list."""
    snapshots = metadata(folder)["snapshots"]
    return [entry for snapshot in snapshots for entry in avro_records(snapshot["manifest-list"])]


def recorded_paths(folder):
    """Every path in the metadata, the manifest lists and the manifests."""
    document = metadata(folder)
    paths = {document["location"]}
    paths |= {entry["metadata-file"] for entry in document.get("metadata-log", [])}
    paths |= {snapshot["manifest-list"] for snapshot in document["snapshots"]}
    for manifest in {entry["manifest_path"] for entry in manifests(folder)}:
        paths |= {manifest} | {entry["data_file"]["file_path"] for entry in avro_records(manifest)}
    return paths


def read_range(path, offset, size):
    """One read, with no buffering to widen it."""
    with open(path, "rb", buffering=0) as stream:
        stream.seek(offset)
        return stream.read(size)
