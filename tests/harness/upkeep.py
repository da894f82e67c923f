"""What a table's owner does besides appending, and ways for a SQLite catalog to misbehave."""

import contextlib
import sqlite3


def catalog_source(warehouse):
    return warehouse.catalog.properties["uri"]


def compact(primary):
    """Rewrites all rows into new files, in one commit."""
    primary.iceberg.overwrite(primary.iceberg.scan().to_arrow())


def set_properties(primary, properties):
    primary.iceberg.transaction().set_properties(properties).commit_transaction()


def reachable_files(primary):
    """The lists, manifests and live data files of every snapshot."""
    table = primary.iceberg
    manifests = {m.manifest_path: m for s in table.snapshots() for m in s.manifests(table.io)}
    entries = [e for m in manifests.values() for e in m.fetch_manifest_entry(table.io)]
    lists = {snapshot.manifest_list for snapshot in table.snapshots()}
    return lists | manifests.keys() | {entry.data_file.file_path for entry in entries}


def expire(primary, keep=1):
    """Expires all but the last snapshots, and removes the files that only they reached."""
    table = primary.iceberg
    before = reachable_files(primary)
    snapshots = sorted(table.snapshots(), key=lambda snapshot: snapshot.sequence_number)
    table.maintenance.expire_snapshots().by_ids([s.snapshot_id for s in snapshots[:-keep]]).commit()
    removed = before - reachable_files(primary)
    for uri in removed:
        table.io.delete(uri)
    return removed


def execute(warehouse, statement, *parameters):
    path = catalog_source(warehouse).removeprefix("sqlite:///")
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        connection.execute(statement, parameters)


def point_at(warehouse, name, metadata_uri):
    """Has the catalog name this metadata file for a table such as "db/events"."""
    execute(
        warehouse,
        "UPDATE iceberg_tables SET metadata_location = ?"
        " WHERE table_namespace = ? AND table_name = ?",
        metadata_uri,
        *name.split("/"),
    )


@contextlib.contextmanager
def catalog_broken(warehouse):
    execute(warehouse, "ALTER TABLE iceberg_tables RENAME TO elsewhere")
    yield
    execute(warehouse, "ALTER TABLE elsewhere RENAME TO iceberg_tables")
