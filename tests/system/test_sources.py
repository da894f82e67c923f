"""A source is a table folder, one metadata file or a warehouse, on S3 or on a local path."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import served, tables
from harness.engines import read_rows
from harness.traffic import is_listing


@pytest.fixture(params=["warehouse", "local_warehouse"], ids=["s3", "local"])
def any_warehouse(request):
    return request.getfixturevalue(request.param)


def as_typed(uri):
    return uri.removeprefix("file://")


def test_table_folder_serves_its_newest_version(floefs, any_warehouse):
    primary = any_warehouse.write("db/events", tables.events(0), tables.events(100))
    assert read_rows(floefs.mount(as_typed(primary.uri)).path) == primary.rows()


def test_metadata_file_serves_that_version(floefs, any_warehouse):
    primary = any_warehouse.write("db/events", tables.events(0))
    source, expected = primary.iceberg.metadata_location, primary.rows()
    primary.iceberg.append(tables.events(100))
    assert read_rows(floefs.mount(as_typed(source)).path) == expected


def test_warehouse_serves_each_table_at_its_own_path(floefs, any_warehouse):
    names = ["db/events", "db/events_old", "other/events"]
    primaries = [any_warehouse.write(name, tables.events(100 * i)) for i, name in enumerate(names)]

    mount = floefs.mount(as_typed(any_warehouse.uri))
    assert sorted(os.listdir(mount.path)) == ["db", "other"]
    assert sorted(os.listdir(mount.path / "db")) == ["events", "events_old"]
    assert sorted(mount.tables()) == names
    for name, primary in zip(names, primaries, strict=True):
        assert read_rows(mount.path / name) == primary.rows()


def test_prefetch_of_one_table_leaves_the_others_alone(floefs, warehouse):
    for name in ("db/events", "db/events_old"):
        warehouse.write(name, tables.events(0))
    mount = floefs.mount(warehouse.uri, "--no-background")
    floefs.succeed("prefetch", mount.path / "db/events")
    ready = {name: table["offline_ready"] for name, table in mount.tables().items()}
    assert ready == {"db/events": True, "db/events_old": False}


def test_trailing_slash_names_the_same_table(floefs, events):
    assert read_rows(floefs.mount(f"{events.uri}/").path) == events.rows()


def test_relative_paths_work_after_the_daemon_detaches(floefs, local_warehouse):
    primary = local_warehouse.write("db/events", tables.events(0))
    source = served.local_path(primary.uri).relative_to(floefs.folder)
    path = floefs.mountpoint()
    floefs.succeed("mount", source, path.name, "--cache", floefs.cache, "--no-background")
    assert read_rows(path) == primary.rows()


def test_newest_version_is_found_beyond_the_first_page_of_a_listing(floefs, s3, proxy, warehouse):
    primary = warehouse.write("db/events", tables.events(0))
    # These sort after version 00000 and before 00001, and S3 lists 1,000 keys a page.
    clutter = [f"{primary.uri}/metadata/00000.{index}.crc" for index in range(1001)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(s3.put, clutter))

    assert read_rows(floefs.mount(primary.uri).path) == primary.rows()
    assert any("continuation-token" in request.query for request in proxy.requests(is_listing))


def test_folder_markers_are_ignored(floefs, s3, warehouse):
    primary = warehouse.write("db/events", tables.events(0))
    for folder in ("", "db/", "db/events/", "db/events/metadata/", "db/events/data/"):
        s3.put(f"{warehouse.uri}/{folder}")
    s3.put(f"{warehouse.uri}/db/no_table/metadata/")

    mount = floefs.mount(warehouse.uri)
    mount.prefetch()
    assert list(mount.tables()) == ["db/events"]
    assert os.listdir(mount.path / "db") == ["events"]
    assert read_rows(mount.path / "db/events") == primary.rows()
