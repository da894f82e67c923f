"""Synchronous replication: appends a row to db.events, and returns once the replica holds it.

usage: commit_then_wait.py WAREHOUSE MOUNTPOINT

WAREHOUSE is one that write_table.py made, and MOUNTPOINT is where it is mounted. FLOEFS names
the binary, if that is not on PATH.
"""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog


def commit(warehouse: Path) -> int:
    catalog = SqlCatalog("demo", uri=f"sqlite:///{warehouse}/catalog.db")
    table = catalog.load_table("db.events")
    table.append(pa.table({"id": [-1], "city": ["Nuuk"], "amount": [1]}))
    snapshot = table.current_snapshot()
    assert snapshot is not None
    return snapshot.snapshot_id


def wait(replica: Path, snapshot_id: int) -> bool:
    floefs = os.environ.get("FLOEFS", "floefs")
    command = [floefs, "wait", str(replica), "--snapshot", str(snapshot_id), "--complete"]
    return subprocess.run([*command, "--timeout", "30s"], check=False).returncode == 0


def main(warehouse: Path, mountpoint: Path) -> None:
    snapshot_id = commit(warehouse)
    if not wait(mountpoint / "db/events", snapshot_id):
        # The commit stands, so it is the wait that may be tried again, never the append.
        sys.exit(f"snapshot {snapshot_id} is committed, but not yet replicated")
    print(f"snapshot {snapshot_id} is committed and replicated")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
