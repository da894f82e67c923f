"""The REST catalog, against Apache Iceberg's own server."""

import os
import uuid

import pytest

from harness import tables
from harness.downloads import INSTALL_TIMEOUT_S
from harness.engines import read_rows
from harness.proxy import Proxy
from harness.rest import rest_server
from harness.waiting import wait_until
from harness.watch import OFTEN, wait_for_snapshots

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)


@pytest.fixture(scope="module")
def server(s3, tmp_path_factory):
    with rest_server(tmp_path_factory.mktemp("rest"), s3) as server:
        yield server


class Lake:
    """One test's own top namespace, and a record of what floefs asks the server."""

    def __init__(self, catalog, front):
        self.catalog = catalog
        self.front = front
        self.top = f"n{uuid.uuid4().hex[:8]}"
        self.arguments = (f"rest+{front.endpoint()}", "--include", self.top, *OFTEN)

    def write(self, *identifier, first=0):
        identifier = (self.top, *identifier)
        for depth in range(1, len(identifier)):
            self.catalog.create_namespace_if_not_exists(identifier[:depth])
        rows = tables.events(first)
        table = self.catalog.create_table(identifier, rows.schema)
        table.append(rows)
        return tables.Primary(table)

    def wait_for(self, mount, primaries):
        wait_for_snapshots(mount, {f"{self.top}/{k}": v.snapshot_id for k, v in primaries.items()})


@pytest.fixture
def lake(server):
    port, catalog = server
    with Proxy(port) as front:
        yield Lake(catalog, front)


def test_nested_and_paged_tables_are_served_and_idle_loads_are_304(floefs, lake):
    names = ["a", "b é+", "x/c", "x/y/d"]
    primaries = {name: lake.write(*name.split("/"), first=i) for i, name in enumerate(names)}
    mount = floefs.mount(*lake.arguments, "--set", "rest-page-size=1")
    lake.wait_for(mount, primaries)
    assert read_rows(mount.path / lake.top / "x/y/d") == primaries["x/y/d"].rows()
    assert lake.front.requests(lambda request: request.query.get("pageToken"))
    wait_until(lambda: len(lake.front.requests(lambda r: r.status == 304)) >= 4, "idle loads")


def test_commits_tables_namespaces_renames_and_drops_are_followed(floefs, lake):
    first = lake.write("first")
    mount = floefs.mount(*lake.arguments)
    folder = mount.path / lake.top
    lake.wait_for(mount, {"first": first})

    first.iceberg.append(tables.events(100))
    second = lake.write("inner", "second", first=500)
    lake.wait_for(mount, {"first": first, "inner/second": second})

    lake.catalog.rename_table((lake.top, "first"), (lake.top, "renamed"))
    lake.wait_for(mount, {"renamed": first, "inner/second": second})
    assert sorted(os.listdir(folder)) == ["inner", "renamed"]

    lake.catalog.drop_table((lake.top, "renamed"))
    lake.wait_for(mount, {"inner/second": second})
    # Half of the bytes are lost, so the dropped table is held.
    assert sorted(os.listdir(folder)) == ["inner", "renamed"]
    floefs.succeed("gc", mount.path, "--accept-drops")
    assert os.listdir(folder) == ["inner"]
    assert read_rows(folder / "renamed") == first.rows()
