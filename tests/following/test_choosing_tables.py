"""--include and --exclude."""

import os

import pytest

from harness import audit, tables, upkeep, versions
from harness.driver import error_line


@pytest.fixture
def three(warehouse):
    names = ["sales/orders", "sales/tmp", "logs/clicks"]
    return {name: warehouse.write(name, tables.events(i, 1)) for i, name in enumerate(names, 1)}


@pytest.mark.parametrize("kind", ["catalog", "warehouse"])
def test_only_chosen_tables_are_shown_or_fetched(follow, catch_up, warehouse, three, proxy, kind):
    source = warehouse.uri if kind == "warehouse" else None
    mount = follow("--include", "sales.*", "--exclude", "*/tmp", source=source)
    later = warehouse.write("sales/later", tables.events(9, 1))
    warehouse.write("logs/later", tables.events(9, 1))
    catch_up(mount, "--complete")
    assert os.listdir(mount.path) == ["sales"]
    assert sorted(mount.tables()) == ["sales/later", "sales/orders"]
    assert not (mount.path / "sales/tmp").exists()
    folders = {uri.rsplit("/", 2)[0] for uri in proxy.uris(lambda request: request.key)}
    assert folders == {three["sales/orders"].uri, later.uri}


def test_narrower_remount_hides_tables_and_never_collects_them(
    floefs, follow, catch_up, warehouse, three, proxy
):
    mount = follow()
    catch_up(mount, "--complete")
    mount.unmount()

    mount = follow("--include", "logs", "--retain", "0")
    catch_up(mount)
    assert os.listdir(mount.path) == ["logs"]
    assert not (mount.path / "sales/orders").exists()
    assert list(mount.tables()) == ["logs/clicks"]
    floefs.succeed("gc", mount.path)
    mount.unmount()

    proxy.cut()
    with upkeep.catalog_broken(warehouse):
        mount = follow()
        assert [audit.ids(mount.path / name) for name in three] == [[1], [2], [3]]
        assert versions.numbers(mount.path / "sales/orders") == [1]


@pytest.mark.parametrize("others", [(), ("--include", "db.a")], ids=["alone", "among others"])
def test_include_that_matches_nothing_fails_commands_and_checks(
    floefs, follow, catch_up, lake, others
):
    lake.change(a=lake.new_table(), orders=lake.new_table())
    replica = (lake.source, "--cache", floefs.cache)
    includes = ("--include", "db.odrers", *others)
    floefs.succeed("prefetch", *replica)
    complaint = "--include db.odrers matches no table (the nearest is db.orders)"
    for command in (["verify"], ["gc"], ["status", "--check"], ["prefetch"]):
        assert complaint in error_line(floefs.run(*command, *replica, *includes))
    assert complaint in error_line(floefs.run("status", *replica, "--check"))

    mount = follow(*includes, source=lake.source)
    assert complaint in error_line(floefs.run("wait", mount.path))
    assert f"warning: {complaint}" in (floefs.cache / "floefs.log").read_text()
    assert complaint in error_line(floefs.run("status", mount.path, "--check"))
    lake.change(odrers=lake.new_table())
    catch_up(mount)
    mount.prefetch()
    floefs.succeed("status", mount.path, "--check")
