"""A readable copy: `floefs prefetch` against Spark's rewrite_table_path plus s5cmd."""

import contextlib
import csv
import os
import shutil
import time
from pathlib import Path

from bench import limits, measure, scale
from bench.row import Row
from harness import spark, synthetic

COMMITS = 10
MANIFESTS_EACH = 20
FILES_PER_MANIFEST = 5
MAX_RATIO = 0.2
PEER = "Spark + s5cmd"
# The hint, the metadata, a list and a manifest come before the first data file.
ROUND_TRIPS = 4
# Its tasks wait on the link, so Spark gets more of them than there are cores, and a full JIT.
SPARK_TUNING = {
    "spark.master": "local[16]",
    "spark.driver.memory": "4g",
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.sql.shuffle.partitions": "4",
}


def write(table):
    synthetic.commit_deletes(table, COMMITS, MANIFESTS_EACH, FILES_PER_MANIFEST)


def register(rig, session, uri):
    """Makes the table lake.db.t."""
    catalog = {"type": "jdbc", "uri": f"jdbc:sqlite:{rig.scratch}/relocate.db", "warehouse": uri}
    # It reads the table from S3, and stages its rewrites on the local disk.
    both_stores = {"io-impl": "org.apache.iceberg.io.ResolvingFileIO"}
    session.add_catalog("lake", catalog | spark.s3_properties(rig.endpoint) | both_stores)
    session.sql("CREATE NAMESPACE lake.db")
    metadata = f"{uri}/metadata/v{COMMITS + 1}.metadata.json"
    session.sql(f"CALL lake.system.register_table('db.t', '{metadata}')")


def relocate(rig, session, uri, target):
    """Rewrites the metadata and the deletes, moves them into place, and copies the data."""
    staging = target / "staging"
    start = time.monotonic()
    (result,) = session.sql(
        f"CALL lake.system.rewrite_table_path(table => 'db.t', source_prefix => '{uri}', "
        f"target_prefix => '{target}', staging_location => '{staging}')"
    )
    rewritten_s = time.monotonic() - start
    with open(result["file_list_location"], newline="") as stream:
        moves = list(csv.reader(stream))
    for source, destination in moves:
        if not source.startswith("s3://"):
            os.renames(source, destination)
    options = f"--endpoint-url {rig.endpoint} --log error --numworkers 64"
    copy = ["s5cmd", *options.split(), "cp", "--exclude", "*-deletes.parquet"]
    measure.time_command([*copy, f"{uri}/data/*", f"{target}/data/"], rig.environment(), True)
    seconds = time.monotonic() - start
    print(f"  Spark took {rewritten_s:.2f} s of {seconds:.2f} s")
    assert all(Path(destination).exists() for _, destination in moves)
    return measure.Sample(seconds, 0)


def deletes(rig, runs):
    uri, target = scale.ensure(rig, "deletes", write), rig.scratch / "copy"

    def contender(copy, *arguments):
        def run():
            os.sync()  # What earlier runs left dirty must not be charged to this one.
            before = rig.link.traffic()
            sample = copy(*arguments)
            sample.traffic = rig.link.traffic() - before
            shutil.rmtree(target)
            return sample

        return run

    prefetch = [rig.floefs, "prefetch", uri, "--cache", target]
    contenders = {"floefs": contender(measure.time_command, prefetch, rig.environment())}
    with contextlib.ExitStack() as cleanup:
        if not rig.alone:
            session = cleanup.enter_context(contextlib.closing(spark.Spark(SPARK_TUNING)))
            register(rig, session, uri)
            contenders[PEER] = contender(relocate, rig, session, uri, target)
        samples = measure.alternate(contenders, runs)
    measure.print_samples(samples)
    files = [(file, 0, size) for file, size in rig.server.sizes(uri).items()]
    yield Row(
        f"Prefetch of {COMMITS * MANIFESTS_EACH} manifests with position deletes",
        measure.median_seconds(samples["floefs"]),
        peer=measure.fastest(samples, rig.peers(PEER)),
        max_ratio=MAX_RATIO,
        limit=limits.link(rig, files, ROUND_TRIPS),
        anon_mib=measure.peak_anon_mib(samples["floefs"]),
    )
