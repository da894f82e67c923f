"""Metadata on S3 cannot make floefs read a local file, ask another host, or climb with "..".

Each place commits a table in which one path has been passed through `lure`. That puts a sound copy
of the file in the tripwire's folder, and returns the forbidden spelling of it.
"""

import contextlib
import os
import socket
import uuid
from pathlib import Path

import pytest

from harness import audit, formats
from harness.handmade import DELETED
from harness.loopback import HOST
from harness.tripwire import Tripwire
from harness.waiting import wait_until

# Each forbidden folder, and the words of its refusal.
KINDS = {
    "local-file": ("file://{folder}", "outside the source"),
    "another-host": ("http://{address}/decoys", "outside the source"),
    "dot-dot": ("{lake}/t/../decoys", '".."'),
}
SPELLINGS = {
    "bare-path": ("{folder}", "outside the source"),
    "short-file-uri": ("FILE:{folder}", "outside the source"),
    "relative-path": ("./{folder.name}", "outside the source"),
    "webhdfs": ("webhdfs://{address}/decoys", "outside the source"),
    "host-as-bucket": ("s3://{address}#/decoys", "not a bucket name"),
}


def in_list(table, lure):
    snapshot = table.stage(table.data("data/a.parquet", [0]))
    snapshot["manifest-list"] = lure(snapshot["manifest-list"])


def in_manifest(table, lure, inline=False):
    manifest = table.manifest(table.data("data/a.parquet", [0]))
    table.snapshot(manifest | {"manifest_path": lure(manifest["manifest_path"])}, inline=inline)


def in_entry(describe):
    def place(table, lure):
        data = table.data("data/a.parquet", [0, 1])
        file = describe(table, (data, [0]))
        table.stage(data, file | {"file_path": lure(file["file_path"])})

    return place


def in_statistics(key):
    def place(table, lure):
        table.stage(table.data("data/a.parquet", [0]))
        table.put("metadata/statistics", b"decoy")
        table.metadata[key] = [{"snapshot-id": 1, "statistics-path": lure("metadata/statistics")}]

    return place


def in_location(table, lure):
    """The metadata says that it is where it belongs, so the table does not count as moved."""
    data = table.data("data/a.parquet", [0])
    path = lure(data["file_path"])
    table.stage(data | {"file_path": path})
    table.metadata["location"] = path.rpartition("/")[0]
    table.metadata["properties"]["write.metadata.path"] = f"{table.uri}/metadata"


PLACES = {
    "list": in_list,
    "manifest": in_manifest,
    "inline-manifest": lambda table, lure: in_manifest(table, lure, inline=True),
    "data": in_entry(lambda table, _: table.data("data/b.parquet", [2])),
    "equality-deletes": in_entry(lambda table, _: table.equality_deletes("data/e.parquet", [0])),
    "parquet-deletes": in_entry(lambda table, rows: table.position_deletes("d.parquet", rows)),
    "avro-deletes": in_entry(
        lambda table, rows: table.position_deletes("d.avro", rows, write=formats.avro_deletes)
    ),
    "vectors": in_entry(lambda table, rows: table.vectors("data/v.puffin", rows)[0]),
    "statistics": in_statistics("statistics"),
    "partition-statistics": in_statistics("partition-statistics"),
    "location": in_location,
}


@pytest.fixture
def tripwire(tmp_path):
    with contextlib.closing(Tripwire(tmp_path / "decoys")) as tripwire:
        yield tripwire


@pytest.fixture
def commit_lures(new_table, tripwire):
    """Commits one table for each place, arms the tripwire, and returns each table's lure."""

    def commit_lures(folder, places):
        lures = {}
        for name in places:
            table = new_table(name, version=1 if name == "inline-manifest" else 3)

            def lure(path, table=table, name=name):
                decoy = tripwire.folder / uuid.uuid4().hex
                decoy.write_bytes(table.get(path))
                return lures.setdefault(name, f"{folder}/{decoy.name}")

            PLACES[name](table, lure)
            table.publish()
        tripwire.arm()
        return lures

    return commit_lures


def read_everything(folder):
    """Returns the names of the files that could be read."""
    names = []
    for parent, _, files in os.walk(folder):
        for name in files:
            with contextlib.suppress(OSError):
                Path(parent, name).read_bytes()
                names.append(name)
    return names


@pytest.fixture
def assert_refused_unread(floefs, proxy, lake, tripwire, commit_lures):
    def check(pattern, words, places):
        folder = pattern.format(folder=tripwire.folder, address=tripwire.address, lake=lake)
        lures = commit_lures(folder, places)
        mount = floefs.mount(lake, "--no-background")
        result = floefs.run("prefetch", mount.path)
        assert result.returncode == 1
        for place, lure in lures.items():
            assert any(lure in line and words in line for line in result.stderr.splitlines()), place
        decoys = {lure.rpartition("/")[2] for lure in lures.values()}
        assert decoys.isdisjoint(read_everything(mount.path))
        assert not tripwire.is_tripped()
        assert [uri for uri in proxy.uris() if "decoys" in uri] == []

    return check


@pytest.mark.parametrize("kind", KINDS)
def test_forbidden_path_is_refused_in_every_place(assert_refused_unread, kind):
    assert_refused_unread(*KINDS[kind], PLACES)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_forbidden_path_is_refused_in_every_spelling(assert_refused_unread, spelling):
    assert_refused_unread(*SPELLINGS[spelling], ["data"])


def test_remap_allows_what_is_otherwise_refused(floefs, lake, tripwire, commit_lures):
    commit_lures(tripwire.folder, PLACES)
    floefs.mount(lake, f"--remap={tripwire.folder}={tripwire.folder}").prefetch()
    assert tripwire.is_tripped()


def test_remap_allows_no_climbing_out_of_it(floefs, lake, tmp_path, tripwire, commit_lures):
    allowed = tmp_path / "allowed"
    allowed.mkdir()
    commit_lures(f"{allowed}/../decoys", ["data"])
    mount = floefs.mount(lake, f"--remap={allowed}={allowed}")
    assert '".."' in floefs.run("prefetch", mount.path).stderr
    assert not tripwire.is_tripped()


def test_local_location_means_the_place_where_the_table_was_found(new_table, tripwire, replicate):
    table = new_table(location=str(tripwire.folder))
    table.commit(table.data("a.parquet", [0]))
    (tripwire.folder / "a.parquet").write_bytes(formats.parquet_ids([666]))
    tripwire.arm()
    assert audit.ids(replicate(table.uri)) == [0]
    assert not tripwire.is_tripped()


def test_paths_that_are_only_mentioned_are_never_read(table, tripwire, replicate):
    decoy = tripwire.folder / "decoy"
    decoy.write_bytes(formats.parquet_ids([666]))
    tripwire.arm()
    data = table.data("data/a.parquet", [0])
    gone = data | {"file_path": str(decoy), "status": DELETED}
    table.metadata["metadata-log"] = [{"metadata-file": str(decoy), "timestamp-ms": 0}]
    table.metadata["properties"]["write.data.path"] = f"http://{tripwire.address}/data"
    deletes = table.position_deletes("data/d.parquet", (gone, [0]))
    table.commit(data, gone, deletes, *table.vectors("data/v.puffin", (gone, [0])))
    assert "a.parquet" in read_everything(replicate(table.uri))
    assert not tripwire.is_tripped()


def test_tripwire_notices_a_connection(tripwire):
    with socket.create_connection((HOST, int(tripwire.address.rpartition(":")[2]))):
        wait_until(tripwire.is_tripped, "the connection to be noticed")
