"""The benchmark tables, written on first use. Deleting build/bench/ has them written anew."""

import io
import json
import sys
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.orc
import pyarrow.parquet as pq

from bench.engines import MODULUS, column_sum
from harness import handmade
from harness.s3 import BUCKET
from harness.tables import Warehouse, noise

WAREHOUSE = f"s3://{BUCKET}/bench"
COLUMN = "c3"  # The one that a scan of one column reads.
ROWS_PER_FILE = 1_310_720
SHAPE_FILES = 4
SHAPE_COLUMNS = 8
ORC_FILES = 2  # pyarrow takes seconds over each on S3, one small read after another.


@dataclass
class Dataset:
    name: str
    uri: str
    files: dict[str, int]  # Sizes, by name within the table.
    sums: dict[str, int]  # By column, from the rows as they were before they were written.
    column_ranges: list[tuple[str, int, int]]  # Where COLUMN lies: URI, offset and length.

    @property
    def data_bytes(self):
        return sum(self.files.values())

    @property
    def column_bytes(self):
        return sum(length for _, _, length in self.column_ranges)

    @property
    def file_ranges(self):
        return [(f"{self.uri}/{name}", 0, size) for name, size in self.files.items()]

    def total(self, columns):
        """What a scan of these columns must answer."""
        return sum(self.sums[column] for column in columns) % MODULUS


def warehouse(rig):
    return Warehouse(WAREHOUSE, rig.scratch / "catalog.db", rig.server)


def write_parquet(rig, name, rows, files=SHAPE_FILES, row_groups=4, dictionary=False):
    """Commits `rows(number)` as each of so many files. Like every writer, it yields the rows."""
    primary = warehouse(rig).create(f"db/{name}", rows(0).schema)
    for number in range(files):
        table = rows(number)
        primary.add_file(
            f"data/{number}.parquet",
            table,
            row_group_size=len(table) // row_groups,
            compression="zstd",
            use_dictionary=dictionary,
        )
        yield table


def write_orc(rig, name):
    """By hand, as PyIceberg writes no ORC. Each file has four stripes."""
    table = handmade.Table(handmade.Storage(rig.server), f"{WAREHOUSE}/db/{name}")
    table.metadata["last-column-id"] = SHAPE_COLUMNS
    fields = [
        {"id": index + 1, "name": f"c{index}", "type": "long", "required": False}
        for index in range(SHAPE_COLUMNS)
    ]
    table.metadata["schemas"] = [handmade.SCHEMA | {"fields": fields}]
    files = []
    for number in range(ORC_FILES):
        rows, stream = numbers(number), io.BytesIO()
        pyarrow.orc.write_table(rows, stream, compression="zstd", stripe_size=rows.nbytes // 4)
        contents = stream.getvalue()
        files.append(table.file(f"data/{number}.orc", contents, handmade.DATA, len(rows), "ORC"))
        yield rows
    table.commit(*files)


def write_small_files(rig, name, partitions):
    """20 commits, each with a file of about 20 kB for every partition."""
    parts = pa.array(list(range(partitions)) * 500)
    commits = [noise(len(parts), 4, seed).append_column("part", parts) for seed in range(20)]
    warehouse(rig).write(f"db/{name}", *commits, partition_by="part")
    yield from commits


def wide_rows(number):
    """In 8 files, 1.26 GB: 15 columns of 84 MB, and one that compresses away."""
    return noise(ROWS_PER_FILE, 15, number).append_column("file", pa.repeat(number, ROWS_PER_FILE))


def numbers(seed):
    return noise(ROWS_PER_FILE, SHAPE_COLUMNS, seed)


def strings(seed):
    """The first columns have few values, and fit a dictionary. The others outgrow theirs."""
    columns = {
        f"c{index}": pc.shift_right(column, max(0, 56 - 12 * index)).cast(pa.string())
        for index, column in enumerate(numbers(seed).columns)
    }
    return pa.table(columns)


WRITERS = {
    "wide": partial(write_parquet, rows=wide_rows, files=8),
    "many": partial(write_small_files, partitions=100),
    "tenth-of-many": partial(write_small_files, partitions=10),
    "1-group": partial(write_parquet, rows=numbers, row_groups=1),
    "40-groups": partial(write_parquet, rows=numbers, row_groups=40),
    "200-columns": partial(write_parquet, rows=partial(noise, 65_536, 200), row_groups=2),
    "strings": partial(write_parquet, rows=strings, dictionary=True),
    "orc": write_orc,
}


def parquet_ranges(contents):
    footer = pq.read_metadata(pa.BufferReader(contents))
    index = footer.schema.names.index(COLUMN)
    for group in range(footer.num_row_groups):
        chunk = footer.row_group(group).column(index)
        yield chunk.dictionary_page_offset or chunk.data_page_offset, chunk.total_compressed_size


def orc_ranges(contents):
    """What pyarrow reads for the column, since it does not tell where the streams lie."""
    ranges = []

    class Watched(io.BytesIO):
        def read(self, size):
            offset, length = self.tell(), size
            if ranges and sum(ranges[-1]) == offset:
                offset, earlier = ranges.pop()
                length += earlier
            ranges.append((offset, length))
            return super().read(size)

    pyarrow.orc.ORCFile(Watched(contents)).read([COLUMN])
    return ranges


def write(rig, name):
    print(f"Writing the table {name}", file=sys.stderr)
    uri = f"{WAREHOUSE}/db/{name}"
    for leftover in rig.server.sizes(uri):
        rig.server.delete(leftover)
    sums = Counter()
    for rows in WRITERS[name](rig, name):
        sums.update({column: column_sum(rows[column]) for column in rows.column_names})

    sizes = rig.server.sizes(f"{uri}/data")
    locate = orc_ranges if name == "orc" else parquet_ranges
    ranges = [(file, *each) for file in sizes for each in locate(rig.server.get(file))]
    files = {file.removeprefix(f"{uri}/"): size for file, size in sizes.items()}
    return Dataset(name, uri, files, dict(sums), ranges)


def ensure(rig, name):
    record = rig.server.folder / f"{name}.json"
    if not record.exists():
        record.write_text(json.dumps(asdict(write(rig, name))))
    return Dataset(**json.loads(record.read_text()))
