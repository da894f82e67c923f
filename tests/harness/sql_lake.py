"""Small hand-made tables in a local folder and a SQLite catalog, for tests that need many."""

import contextlib
import sqlite3
import uuid

from harness import handmade

SCHEMA = """
    CREATE TABLE iceberg_tables (catalog_name, table_namespace, table_name, metadata_location);
    CREATE TABLE iceberg_namespace_properties (catalog_name, namespace, property_key);
    INSERT INTO iceberg_namespace_properties VALUES ('c', 'db', 'exists');
"""


class Table(handmade.Table):
    """Each commit replaces its rows, and expires the snapshot before."""

    def __init__(self, storage, folder, has_summary=True):
        super().__init__(storage, str(folder / uuid.uuid4().hex))
        self.has_summary = has_summary
        self.metadata_uri = self.publish()

    def fill(self, ids):
        file = self.data(f"data/{uuid.uuid4().hex}.parquet", ids)
        self.metadata["last-updated-ms"] += 1
        snapshot = self.stage(file)
        if self.has_summary:
            snapshot["summary"] |= {
                "total-records": str(len(ids)),
                "total-files-size": str(file["file_size_in_bytes"]),
            }
        self.metadata["snapshots"] = [snapshot]
        self.data_uri = file["file_path"]
        self.contents = self.get(self.data_uri)
        self.metadata_uri = self.publish()
        return self


class Lake:
    """Its tables are all in the namespace db."""

    def __init__(self, storage, folder):
        self._storage = storage
        self._folder, self._file = folder / "lake", folder / "lake.db"
        self.source = f"sqlite:///{self._file}"
        self.tables = {}
        self._next_id = 0
        with self._connect() as connection:
            connection.executescript(SCHEMA)

    def new_table(self, rows=100, **options):
        """A table that is not yet in the catalog, whose rows no other has."""
        table = Table(self._storage, self._folder, **options)
        return self.refill(table, rows) if rows else table

    def refill(self, table, rows=100):
        table.ids = list(range(self._next_id, self._next_id + rows))
        self._next_id += rows
        return table.fill(table.ids)

    def change(self, **tables):
        """Has each name stand for that table as it now is, or with None drops it. One commit."""
        self.tables = {name: t for name, t in (self.tables | tables).items() if t}
        with self._connect() as connection, connection:
            connection.execute("DELETE FROM iceberg_tables")
            connection.executemany(
                "INSERT INTO iceberg_tables VALUES ('c', 'db', ?, ?)",
                [(name, table.metadata_uri) for name, table in self.tables.items()],
            )

    def create(self, names, rows=100, **options):
        """A table for each letter."""
        self.change(**{name: self.new_table(rows, **options) for name in names})
        return {name: self.tables[name] for name in names}

    def drop(self, names):
        self.change(**dict.fromkeys(names))

    @contextlib.contextmanager
    def failing(self):
        """Readers cannot reach the catalog, while it goes on taking changes."""
        home = self._file
        self._file = home.rename(home.with_suffix(".away"))
        yield
        self._file = self._file.rename(home)

    def _connect(self):
        return contextlib.closing(sqlite3.connect(self._file, timeout=30))
