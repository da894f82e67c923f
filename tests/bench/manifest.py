"""Rewriting a large manifest: floefs's splicer against avro-c's generic read and write."""

import random
import uuid

import fastavro

from bench import measure

ENTRIES = 50_000
COLUMNS = 50
MAX_RATIO = 0.2
PRIMARY = "s3://lake/wh/db/events"
REPLICA = "file:///mnt/lake/db/events"
BLOCK_BYTES = 64_000  # As Java's writer has it.


def field(field_id, name, kind):
    return {"name": name, "type": kind, "field-id": field_id}


def optional(field_id, name, kind):
    return field(field_id, name, ["null", kind]) | {"default": None}


def record(name, *fields):
    return {"type": "record", "name": name, "fields": list(fields)}


def by_column(field_id, name, key_id, kind):
    pair = record(
        f"k{key_id}_v{key_id + 1}", field(key_id, "key", "int"), field(key_id + 1, "value", kind)
    )
    return optional(field_id, name, {"type": "array", "logicalType": "map", "items": pair})


DATA_FILE = record(
    "r2",
    field(134, "content", "int"),
    field(100, "file_path", "string"),
    field(101, "file_format", "string"),
    field(102, "partition", record("r102", optional(1000, "day", "int"))),
    field(103, "record_count", "long"),
    field(104, "file_size_in_bytes", "long"),
    by_column(108, "column_sizes", 117, "long"),
    by_column(109, "value_counts", 119, "long"),
    by_column(110, "null_value_counts", 121, "long"),
    by_column(137, "nan_value_counts", 138, "long"),
    by_column(125, "lower_bounds", 126, "bytes"),
    by_column(128, "upper_bounds", 129, "bytes"),
    optional(131, "key_metadata", "bytes"),
    optional(132, "split_offsets", {"type": "array", "items": "long"}),
    optional(135, "equality_ids", {"type": "array", "items": "int"}),
    optional(140, "sort_order_id", "int"),
)
SCHEMA = record(
    "manifest_entry",
    field(0, "status", "int"),
    optional(1, "snapshot_id", "long"),
    optional(3, "sequence_number", "long"),
    optional(4, "file_sequence_number", "long"),
    field(2, "data_file", DATA_FILE),
)


def entry(number, rng):
    def per_column(value):
        return [{"key": column, "value": value()} for column in range(1, COLUMNS + 1)]

    def bound():
        return rng.getrandbits(24).to_bytes(8, "little")

    day, rows = 19_000 + number // 100, rng.randrange(1, 1_000_000)
    name = uuid.UUID(int=rng.getrandbits(128))
    data_file = {
        "content": 0,
        "file_path": f"{PRIMARY}/data/day={day}/{number:05}-0-{name}.parquet",
        "file_format": "PARQUET",
        "partition": {"day": day},
        "record_count": rows,
        "file_size_in_bytes": rows * 100,
        "column_sizes": per_column(lambda: rng.getrandbits(20)),
        "value_counts": per_column(lambda: rows),
        "null_value_counts": per_column(lambda: 0),
        "nan_value_counts": [],
        "lower_bounds": per_column(bound),
        "upper_bounds": per_column(bound),
        "split_offsets": [4],
    }
    return {"status": 1, "snapshot_id": 2**62, "data_file": data_file}


def generate(path):
    rng = random.Random(1)
    entries = (entry(number, rng) for number in range(ENTRIES))
    with path.open("wb") as file:
        fastavro.writer(file, SCHEMA, entries, codec="deflate", sync_interval=BLOCK_BYTES)


def encoded_records(path):
    """The records of a file, however it divides them into blocks, and how many they are."""
    with path.open("rb") as file:
        blocks = list(fastavro.block_reader(file))
    count = sum(block.num_records for block in blocks)
    return b"".join(block.bytes_.getvalue() for block in blocks), count


def check_outputs(ours, theirs):
    """Both write the shortest encoding under one schema, so equal records are equal bytes."""
    records, count = encoded_records(ours)
    assert (records, count) == encoded_records(theirs), "the two rewrites hold different records"
    assert count == ENTRIES, f"{count} entries are left"
    assert records.count(f"{REPLICA}/data/".encode()) == ENTRIES, "some paths are not rewritten"


def rewrite(rig, runs):
    program = rig.floefs.parent / "tests/bench/manifest"
    source = rig.scratch / "manifest.avro"
    generate(source)
    outputs = {name: rig.scratch / f"{name}.avro" for name in ("floefs", "avro-c")}

    def contender(name):
        def run():
            outputs[name].unlink(missing_ok=True)
            command = [program, name, source, outputs[name], PRIMARY, REPLICA]
            return measure.time_command(command, rig.environment())

        return run

    print(f"  {COLUMNS} columns, {source.stat().st_size / 1e6:.0f} MB deflated")
    peers = rig.peers("avro-c")
    samples = measure.alternate({name: contender(name) for name in ["floefs", *peers]}, runs)
    if peers:
        check_outputs(outputs["floefs"], outputs["avro-c"])
    measure.print_samples(samples)
    work = f"Rewrite a manifest of {ENTRIES:,} entries"
    yield measure.time_row(work, samples["floefs"], measure.fastest(samples, peers), MAX_RATIO)
