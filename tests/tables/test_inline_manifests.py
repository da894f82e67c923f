"""Format v1 lets a snapshot name its manifests itself, with no manifest list."""

import pytest

from harness import audit, engines, served
from harness.downloads import INSTALL_TIMEOUT_S
from harness.handmade import Table

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)


@pytest.fixture
def table(storage, tmp_path):
    """In a local folder, where engines can be tried on the primary too."""
    table = Table(storage, f"{tmp_path}/primary", version=1)
    first = table.manifest(table.data("data/a.parquet", [0]))
    table.snapshot(first, inline=True)
    table.snapshot(first, table.manifest(table.data("data/b.parquet", [1])), inline=True)
    table.publish()
    return table


def test_inline_manifests_are_mapped_on_a_cold_mount(floefs, table):
    folder = floefs.mount(table.uri, "--no-background").path
    assert [len(each["manifests"]) for each in served.metadata(folder)["snapshots"]] == [1, 2]
    assert audit.ids(folder, 1) == [0]
    assert audit.ids(folder) == [0, 1]


def test_spark_reads_inline_manifests_without_the_primary(started_spark, table, replicate):
    folder = replicate(table.uri)
    for name in ("data/a.parquet", "data/b.parquet"):
        table.remove(name)
    assert started_spark.read(folder, 1) == [{"id": 0}]
    assert started_spark.read(folder) == [{"id": 0}, {"id": 1}]


@pytest.mark.parametrize("engine", [*engines.ENGINES, "clickhouse"])
def test_other_engines_refuse_them_even_at_the_primary(table, engine):
    with pytest.raises(engines.EngineError, match=r"manifest.list"):
        engines.read_rows(table.uri, engine)
