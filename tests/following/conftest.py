import json

import pytest

from harness import handmade, spark, sql_lake, tables, upkeep, versions
from harness.watch import OFTEN


@pytest.fixture
def primary(warehouse):
    """db/t on S3, with one commit of the ids 0 to 9."""
    return warehouse.write("db/t", tables.events(0, 10))


@pytest.fixture
def follow(floefs, warehouse):
    """Mounts the warehouse's catalog, or another source, and polls it often."""

    def mount(*options, source=None):
        return floefs.mount(source or upkeep.catalog_source(warehouse), *OFTEN, *options)

    return mount


@pytest.fixture
def catch_up(floefs):
    """Returns once a mount shows all that the primary has now."""
    return lambda mount, *options: floefs.succeed("wait", mount.path, *options)


@pytest.fixture(scope="module")
def spark_session():
    return spark.shared()


@pytest.fixture
def lake(s3, tmp_path):
    return sql_lake.Lake(handmade.Storage(s3), tmp_path)


@pytest.fixture
def report(floefs):
    """All that `status --json` says."""
    return lambda *arguments: json.loads(floefs.succeed("status", *arguments, "--json").stdout)


@pytest.fixture
def is_cached(floefs):
    """Whether these bytes are a file of the cache."""
    return lambda contents: contents in versions.cached_contents(floefs.cache)
