"""The benchmark tables, written on first use. Deleting build/bench/ has them written anew."""

import sys
from dataclasses import dataclass

import pyarrow as pa

from harness.s3 import BUCKET
from harness.tables import Warehouse, noise

WAREHOUSE = f"s3://{BUCKET}/bench"


@dataclass
class Dataset:
    name: str
    uri: str
    data_files: int
    data_bytes: int


def write_wide(warehouse, name):
    """1.26 GB in 8 files of 4 row groups: 15 columns of 84 MB, and one that compresses away."""
    rows_per_group = 327_680

    def rows(file):
        count = 4 * rows_per_group
        return noise(count, 15, seed=file).append_column("file", pa.repeat(file, count))

    primary = warehouse.create(name, rows(0).schema)
    for file in range(8):
        primary.add_file(
            f"data/{file}.parquet",
            rows(file),
            row_group_size=rows_per_group,
            compression="zstd",
            use_dictionary=False,
        )


def write_many(warehouse, name):
    """2,000 files of about 20 kB: 20 commits, each into 100 partitions."""
    parts = pa.array(list(range(100)) * 500)
    commits = [noise(len(parts), 4, seed).append_column("part", parts) for seed in range(20)]
    warehouse.write(name, *commits, partition_by="part")


WRITERS = {"wide": write_wide, "many": write_many}


def ensure(rig, name):
    uri = f"{WAREHOUSE}/db/{name}"
    finished = rig.server.folder / f"{name}.finished"
    if not finished.exists():
        print(f"Writing the table {name}", file=sys.stderr)
        for leftover in rig.server.sizes(uri):
            rig.server.delete(leftover)
        WRITERS[name](Warehouse(WAREHOUSE, rig.scratch / "catalog.db", rig.server), f"db/{name}")
        finished.touch()
    sizes = rig.server.sizes(f"{uri}/data").values()
    return Dataset(name, uri, len(sizes), sum(sizes))
