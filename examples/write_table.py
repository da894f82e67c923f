"""Writes the demo table db.events into a local warehouse and its catalog.db, with PyIceberg.

usage: write_table.py WAREHOUSE
"""

import sys
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog

CITIES = ["Longyearbyen", "Nuuk", "Tromsø", "Ushuaia"]
COMMITS = 3
ROWS_PER_COMMIT = 100_000


def events(commit: int) -> pa.Table:
    ids = range(commit * ROWS_PER_COMMIT, (commit + 1) * ROWS_PER_COMMIT)
    return pa.table(
        {
            "id": ids,
            "city": [CITIES[i % len(CITIES)] for i in ids],
            "amount": [i % 100 for i in ids],
        }
    )


def main(warehouse: Path) -> None:
    warehouse.mkdir(parents=True)
    catalog = SqlCatalog(
        "demo", uri=f"sqlite:///{warehouse}/catalog.db", warehouse=f"file://{warehouse}"
    )
    catalog.create_namespace("db")
    table = catalog.create_table("db.events", events(0).schema)
    for commit in range(COMMITS):
        table.append(events(commit))
    print(f"{COMMITS * ROWS_PER_COMMIT} rows in {COMMITS} commits at {table.location()}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
