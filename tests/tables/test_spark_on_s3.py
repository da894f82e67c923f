"""A table that Spark writes straight to S3 outlives the server."""

import uuid

import pytest

from harness import spark, spark_tables
from harness.downloads import INSTALL_TIMEOUT_S
from harness.engines import read_rows
from harness.s3 import BUCKET, best_server_class, client_environment

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One of its own, since the test stops it."""
    with best_server_class()(tmp_path_factory.mktemp("own-s3")) as server:
        yield server


@pytest.fixture(scope="module")
def written(server, tmp_path_factory):
    catalog = f"c{uuid.uuid4().hex}"
    properties = {
        "type": "jdbc",
        "uri": f"jdbc:sqlite:{tmp_path_factory.mktemp('catalog')}/catalog.db",
        "warehouse": f"s3://{BUCKET}/warehouse",
    }
    spark.shared().add_catalog(catalog, properties | spark.s3_properties(server.endpoint))
    return spark_tables.write(spark.shared(), catalog, "v2_by_partition")


def test_every_snapshot_reads_after_a_remount_with_the_server_stopped(server, written, floefs):
    source = f"s3://{BUCKET}/warehouse/db/{written.name}"
    floefs.env |= client_environment(server.endpoint)
    floefs.succeed("prefetch", source, "--cache", floefs.cache)
    server.stop()

    mount = floefs.mount(source)
    for id_, rows in written.snapshots.items():
        assert spark.shared().read(mount.path, id_) == rows
    assert read_rows(mount.path) == written.rows
