"""What `status` counts when nothing but reads fills the cache."""

import uuid

import pytest

from harness import audit, handmade, tables
from harness.s3 import BUCKET
from harness.waiting import wait_until


def test_totals_are_a_lower_bound_after_a_commit_that_is_not_read(floefs, warehouse):
    rows = tables.noise(row_count=10_000, column_count=2)
    primary = warehouse.write("db/noise", rows)
    mount = floefs.mount(primary.uri, "--no-background")
    mount.prefetch()
    primary.iceberg.append(rows.slice(0, 1))
    floefs.succeed("wait", mount.path)
    bound = mount.status()
    mount.prefetch()
    exact = mount.status()
    assert (bound["planned"], exact["planned"]) == (False, True)
    for key in ("files", "bytes"):
        assert bound[f"{key}_local"] <= bound[f"{key}_total"] <= exact[f"{key}_total"]


@pytest.mark.parametrize("version", [2, 3], ids=["position deletes", "deletion vectors"])
def test_reads_alone_make_a_table_with_deletes_ready(floefs, s3, version):
    uri = f"s3://{BUCKET}/{uuid.uuid4().hex}/t"
    table = handmade.Table(handmade.Storage(s3), uri, version=version)
    data = table.data("data/a.parquet", [1, 2])
    if version == 2:
        table.commit(data, table.position_deletes("data/deletes.parquet", (data, [0])))
    else:
        table.commit(data, *table.vectors("data/deletes.puffin", (data, [0])))
    mount = floefs.mount(table.uri, "--no-background")
    assert audit.ids(mount.path) == [2]
    wait_until(lambda: mount.status()["offline_ready"], "what was read to count")
