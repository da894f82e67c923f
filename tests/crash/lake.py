"""A primary of several tables: its writers, and what can befall its bucket and its catalog."""

import itertools
import json
import uuid
from dataclasses import dataclass

import pyarrow as pa

from harness import formats, handmade
from harness.s3 import BUCKET

MAX_SNAPSHOTS = 3
# The table of this name holds most of the lake's bytes.
LARGE, LARGE_BYTES = "facts", 400_000


@dataclass(frozen=True)
class State:
    """One metadata file. Its serial number is a property, by which any copy of it is known."""

    serial: int
    uuid: str
    uri: str
    snapshot_id: int
    ids: dict  # the live rows of each snapshot
    records: int  # the current snapshot's rows, deleted ones too
    size: int  # of all that it reaches

    @property
    def rows(self):
        return len(self.ids[self.snapshot_id])


class Bucket(handmade.Storage):
    """Remembers what it should hold, so that it can be restored."""

    def __init__(self, server):
        super().__init__(server)
        self.server = server
        self.files = {}

    def put(self, uri, contents):
        self.files[uri] = contents
        super().put(uri, contents)

    def delete(self, uri):
        del self.files[uri]
        super().delete(uri)

    def below(self, folder):
        """In the order of their writing."""
        return [uri for uri in self.files if uri.startswith(f"{folder}/")]


class Table(handmade.Table):
    """Each change writes a metadata file, which the lake then has the catalog name."""

    def __init__(self, lake, uri, padding):
        super().__init__(lake.bucket, uri)
        self.state = None
        self._lake, self._padding = lake, padding
        self._files, self._ids = [], []
        self._snapshots = {}  # by id: its rows, and the paths that it reaches
        self._versions = []
        self._next_id = next(lake.numbers)

    def append(self, count=4):
        """Adds rows, and perhaps deletes the first of them."""
        ids = [next(self._lake.numbers) for _ in range(count)]
        files = [self._data(ids)]
        if count > 2 and self._lake.rng.random() < 0.3:
            files.append(self.position_deletes(f"data/{uuid.uuid4()}.parquet", (files[0], [0])))
            del ids[0]
        return self._commit(self._files + files, self._ids + ids)

    def compact(self):
        self._files = []
        return self._commit([self._data(self._ids)], self._ids)

    def replace(self):
        """As CREATE OR REPLACE does: new rows, and the same UUID."""
        count, self._files, self._ids = len(self._ids), [], []
        return self.append(count + 1)

    def expire(self):
        self._keep_snapshots(1)
        return self._write_version()

    def remove_orphans(self):
        """Once the catalog has taken a change. One earlier metadata file stays."""
        needed = {self.stored(path) for path in self._reached()}
        needed |= {self.stored(f"metadata/{name}") for name in self._versions[-2:]}
        needed.add(self.stored("metadata/version-hint.text"))
        for uri in self.storage.below(self.uri):
            if uri not in needed:
                self.storage.delete(uri)

    def purge(self):
        for uri in self.storage.below(self.uri):
            self.storage.delete(uri)

    def move(self, uri):
        """Copies the folder, its newest metadata file last, and then removes the old one."""
        self._versions = self._versions[-1:]
        self.remove_orphans()
        old_uris = sorted(self.storage.below(self.uri), key=lambda old: old.endswith(".json"))
        for old in old_uris:
            self.storage.put(uri + old.removeprefix(self.uri), self.storage.files[old])
        self.purge()
        self.uri = uri

    def _data(self, ids):
        padding = self._lake.rng.randbytes(0 if self._files else self._padding)
        fields = [formats.column(1, "id", pa.int64()), formats.column(2, "padding", pa.binary())]
        columns = [ids, [padding] + [b""] * (len(ids) - 1)]
        contents = formats.parquet(fields, columns, write_statistics=False)
        return self.file(f"data/{uuid.uuid4()}.parquet", contents, handmade.DATA, len(ids))

    def _commit(self, files, ids):
        self._files, self._ids = files, ids
        kinds = sorted({file["content"] for file in files})
        manifests = [self.manifest(*(f for f in files if f["content"] == kind)) for kind in kinds]
        snapshot = self.snapshot(*manifests)
        self._next_id = next(self._lake.numbers)
        snapshot["summary"] |= {
            "total-records": str(self._records()),
            "total-files-size": str(sum(file["file_size_in_bytes"] for file in files)),
        }
        paths = {snapshot["manifest-list"]}
        paths |= {manifest["manifest_path"] for manifest in manifests}
        paths |= {file["file_path"] for file in files}
        self._snapshots[snapshot["snapshot-id"]] = sorted(ids), paths
        self._keep_snapshots(MAX_SNAPSHOTS)
        return self._write_version()

    def _keep_snapshots(self, count):
        self._snapshots = dict(list(self._snapshots.items())[-count:])
        del self.metadata["snapshots"][:-count]

    def _records(self):
        return sum(file["record_count"] for file in self._files if file["content"] == handmade.DATA)

    def _reached(self):
        return {path for _, paths in self._snapshots.values() for path in paths}

    def _write_version(self):
        serial = next(self._lake.numbers)
        self.metadata["properties"]["serial"] = str(serial)
        self.metadata["last-updated-ms"] = 1_700_000_000_000 + serial
        number = self.metadata["properties"]["version"] = str(
            int(self.metadata["properties"].get("version", 0)) + 1
        )
        stem = f"v{number}" if self._lake.is_folder else f"{number:0>5}-{uuid.uuid4()}"
        self._versions.append(f"{stem}.metadata.json")
        uri = self.stored(f"metadata/{self._versions[-1]}")
        self.state = self._lake.states[serial] = State(
            serial=serial,
            uuid=self.metadata["table-uuid"],
            uri=uri,
            snapshot_id=self.metadata["current-snapshot-id"],
            ids={id_: ids for id_, (ids, _) in self._snapshots.items()},
            records=self._records(),
            size=sum(len(self.storage.files[self.stored(path)]) for path in self._reached()),
        )
        self.storage.put(uri, json.dumps(self.metadata).encode())
        if self._lake.is_folder:
            self.put("metadata/version-hint.text", number.encode())
        return self


class Lake:
    """All of its tables are in the namespace db.

    `tables` is what the writers believe, `listed` the State that the catalog gives for each name,
    and `states` all that was ever committed, by serial number.
    """

    def __init__(self, server, catalog, rng):
        self.bucket, self.catalog, self.rng = Bucket(server), catalog, rng
        self.uri = f"s3://{BUCKET}/{uuid.uuid4().hex}"
        self.is_folder = catalog.source is None
        self.source = catalog.source or self.uri
        self.numbers = itertools.count(1)
        self.tables, self.listed, self.states = {}, {}, {}

    def publish(self):
        """Has the catalog list the writers' tables."""
        self.list({name: table.state for name, table in self.tables.items()})

    def list(self, states):
        self.catalog.list(states)
        self.listed = states

    def moment(self):
        return self.listed, self.catalog.mark()

    def rewind(self, moment):
        """Has the catalog alone go to another moment."""
        self.catalog.rewind(*moment)
        self.listed = moment[0]

    def create(self, name, rows=8):
        """Over any table of that name, whose files are then removed."""
        old = self.tables.get(name)
        if old and self.is_folder:
            old.purge()
        folder = name if self.is_folder else f"{name}-{uuid.uuid4().hex}"
        padding = LARGE_BYTES if name.startswith(LARGE) else 0
        self.tables[name] = Table(self, f"{self.uri}/db/{folder}", padding).append(rows)
        self.publish()
        if old and not self.is_folder:
            old.purge()

    def change(self, name, change):
        """`change` is a method of Table."""
        change(self.tables[name])
        self.publish()
        self.tables[name].remove_orphans()

    def rename(self, name, new_name):
        self.tables[new_name] = self.tables.pop(name)
        if self.is_folder:
            self.tables[new_name].move(f"{self.uri}/db/{new_name}")
        self.publish()

    def drop(self, name):
        table = self.tables.pop(name)
        self.publish()
        table.purge()

    def swap(self, name):
        """Builds the table anew, as dbt does. Yields between the steps."""
        self.create(f"{name}__dbt_tmp", self.tables[name].state.records + 1)
        yield
        self.rename(name, f"{name}__dbt_backup")
        yield
        self.rename(f"{name}__dbt_tmp", name)
        yield
        self.drop(f"{name}__dbt_backup")

    def drop_and_create(self, name):
        """Yields between the steps. The new table has one row at first."""
        rows = self.tables[name].state.records
        self.drop(name)
        yield
        self.create(name, 1)
        yield
        self.change(name, lambda table: table.append(rows))

    def replace(self, name):
        """One step, in which the table keeps its UUID or gets another."""
        if self.rng.random() < 0.5:
            self.change(name, Table.replace)
        else:
            self.create(name, self.tables[name].state.records + 1)
        yield

    def restore_bucket(self):
        """Metadata files come last, and the newest of them first."""
        files = reversed(self.bucket.files.items())
        for uri, contents in sorted(files, key=lambda file: file[0].endswith(".json")):
            self.bucket.server.put(uri, contents)
