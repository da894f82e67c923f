"""Writes primaries with PyIceberg, on S3 or in a local folder, and says what they hold."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog

from harness.rows import sorted_rows
from harness.s3 import CREDENTIALS, REGION


class Warehouse:
    """A folder of tables at `uri`. Its SQLite catalog lies elsewhere, in `catalog_file`."""

    def __init__(self, uri, catalog_file, server=None):
        self.uri = uri
        settings = {"uri": f"sqlite:///{catalog_file}", "warehouse": uri}
        if server:
            settings |= {
                "s3.endpoint": server.endpoint,
                "s3.region": REGION,
                "s3.access-key-id": CREDENTIALS.key_id,
                "s3.secret-access-key": CREDENTIALS.secret,
            }
        self.catalog = SqlCatalog("primary", **settings)

    def create(self, name, schema, partition_by=None, properties=None):
        """An empty table. `name` is its path in the warehouse, as in "db/events"."""
        namespace, table_name = name.split("/")
        self.catalog.create_namespace_if_not_exists(namespace)
        table = self.catalog.create_table(
            (namespace, table_name), schema, f"{self.uri}/{name}", properties=properties or {}
        )
        if partition_by:
            with table.update_spec() as spec:
                spec.add_identity(partition_by)
        return Primary(table)

    def write(self, name, *commits, **options):
        """A table with one append for each Arrow table in `commits`."""
        primary = self.create(name, commits[0].schema, **options)
        for commit in commits:
            primary.iceberg.append(commit)
        return primary


class Primary:
    """A table as its writer sees it. `iceberg` is PyIceberg's own object."""

    def __init__(self, iceberg):
        self.iceberg = iceberg
        self.uri = iceberg.location()

    @property
    def snapshot_id(self):
        return self.iceberg.current_snapshot().snapshot_id

    def rows(self, snapshot_id=None):
        return sorted_rows(self.iceberg.scan(snapshot_id=snapshot_id).to_arrow())

    def data_files(self, snapshot_id=None):
        tasks = self.iceberg.scan(snapshot_id=snapshot_id).plan_files()
        return sorted(task.file.file_path for task in tasks)

    def relative(self, uri):
        """The name of one of the table's files inside the table's folder, and so in a mount."""
        assert uri.startswith(f"{self.uri}/")
        return uri.removeprefix(f"{self.uri}/")

    def read(self, uri):
        with self.iceberg.io.new_input(uri).open() as stream:
            return stream.read()

    def add_file(self, name, rows, **parquet_options):
        """Commits one Parquet file whose name and layout the caller chooses."""
        uri = f"{self.uri}/{name}"
        with self.iceberg.io.new_output(uri).create() as stream:
            pq.write_table(rows.cast(self.iceberg.schema().as_arrow()), stream, **parquet_options)
        self.iceberg.add_files([uri])


def events(first, count=100, kinds=("click", "view", "buy")):
    """Small rows with a unique id, a column to partition by, and some nulls."""
    ids = range(first, first + count)
    return pa.table(
        {
            "id": ids,
            "kind": [kinds[i % len(kinds)] for i in ids],
            "amount": [None if i % 7 == 0 else i / 4 for i in ids],
        }
    )


def noise(row_count, column_count, seed=0):
    """Random 64-bit columns, which take eight bytes a value under any codec."""
    generator = random.Random(seed)

    def column():
        values = pa.py_buffer(generator.randbytes(8 * row_count))
        return pa.Array.from_buffers(pa.int64(), row_count, [None, values])

    return pa.table({f"c{index}": column() for index in range(column_count)})
