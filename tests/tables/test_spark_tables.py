"""With the primary gone, five engines read from a mount what Spark read from the primary."""

import json

import fastavro
import pytest

from harness import audit, engines, served, spark_tables, spark_warehouse
from harness.downloads import INSTALL_TIMEOUT_S
from harness.handmade import POSITION_DELETES
from harness.spark_warehouse import QUERIES, ask, hadoop_catalog, read_tables

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)

ENGINES = ["spark", *engines.ENGINES, "clickhouse"]
# What an engine cannot read even at the primary. docs/reference/engines.md lists these.
LIMITS = {
    ("pyiceberg", "v2_avro_deletes"),
    ("polars", "v2_avro_deletes"),
    ("duckdb", "v2_avro_deletes"),
    ("clickhouse", "v2_avro_deletes"),
}


@pytest.fixture(scope="module")
def primary(s3, tmp_path_factory):
    return spark_warehouse.shared(s3, tmp_path_factory)


@pytest.fixture(scope="module")
def replica(primary, offline_replica):
    """Shared by the tests that need no more than a moment of it."""
    with offline_replica(primary.uri) as path:
        yield path


@pytest.fixture(scope="module", params=ENGINES)
def reading(request, primary, offline_replica):
    """An engine's name, and what it reads from a replica."""
    if request.param != "spark":
        engines.engine_environment(request.param)  # Installs it before a mount waits for it.
    with offline_replica(primary.uri) as path:
        return request.param, read_tables(request.param, path, primary.tables.values())


@pytest.mark.parametrize("name", spark_tables.RECIPES)
def test_every_snapshot_gives_the_rows_that_spark_read(primary, reading, name):
    engine, results = reading
    expected = primary.tables[name].snapshots | {None: primary.tables[name].rows}
    assert all(expected.values())
    if (engine, name) in LIMITS:
        at_primary = primary.read_with(engine, name)
        readable = [id_ for id_ in expected if at_primary[id_] == expected[id_]]
        assert len(readable) < len(expected), f"{engine} now reads {name}: lift the limit"
        expected = {id_: expected[id_] for id_ in readable}
    assert {id_: results[name][id_] for id_ in expected} == expected


@pytest.mark.parametrize("name", spark_tables.RECIPES)
def test_every_snapshot_is_described_exactly(primary, replica, name):
    for id_, rows in primary.tables[name].snapshots.items():
        assert audit.ids(replica / "db" / name, id_) == sorted(row["id"] for row in rows)


@pytest.mark.parametrize("query", QUERIES)
def test_spark_answers_alike_through_a_catalog_on_the_mount(primary, replica, query):
    assert primary.answers[query]
    assert ask(hadoop_catalog(replica), query) == primary.answers[query]


@pytest.mark.parametrize("key", ["statistics", "partition-statistics"])
def test_statistics_files_are_served_as_they_are(primary, replica, key):
    (original,) = served.metadata(primary.renamed_folder / "db/evolved")[key]
    (entry,) = served.metadata(replica / "db/evolved")[key]
    path = audit.inside(replica, entry["statistics-path"])
    assert path.read_bytes() == primary.path(original["statistics-path"]).read_bytes()
    assert entry | {"statistics-path": original["statistics-path"]} == original


def test_gzipped_metadata_is_served_plain(primary, replica):
    assert list(primary.renamed_folder.glob("db/v1_gzipped/metadata/*.gz.metadata.json"))
    (path,) = replica.glob("db/v1_gzipped/metadata/*.metadata.json*")
    assert json.loads(path.read_bytes())["format-version"] == 1


def test_fixtures_hold_every_kind_of_delete_file(replica):
    def kinds(name):
        files = audit.live_files(replica / "db" / name, POSITION_DELETES)
        return {
            (file["file_format"], len({path for path, _ in audit.deleted_rows(file)}) > 1)
            for file in files
        }

    assert kinds("v2_by_file") == {("PARQUET", False)}
    assert ("PARQUET", True) in kinds("v2_by_partition")
    assert kinds("v2_avro_deletes") == {("AVRO", False)}
    assert kinds("v3") == {("PUFFIN", False)}


def test_fixtures_hold_every_manifest_codec(primary):
    def codec(path):
        with path.open("rb") as stream:
            return fastavro.reader(stream).codec

    manifests = primary.renamed_folder.glob("db/*/metadata/*-m0.avro")
    assert set(map(codec, manifests)) == {"null", "deflate", "snappy", "zstandard"}
