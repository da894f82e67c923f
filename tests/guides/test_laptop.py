"""Runs the commands of docs/guides/laptop.md, with the network gone for a while."""

from pathlib import Path

from harness import engines, tables
from harness.guide import Guide
from harness.prerequisites import need_fuse


def test_the_laptop_copy_works_as_written(floefs, warehouse, proxy, tmp_path):
    need_fuse()
    orders = warehouse.write("sales/orders", tables.events(0), tables.events(100))
    warehouse.write("hr/people", tables.events(0))
    catalog, home = tmp_path / "s3-catalog.db", Path(floefs.env["HOME"])
    guide = Guide("laptop.md", floefs, {"/srv/catalog.db": catalog})

    guide.run("Choose what to take")
    assert list(floefs.tables(home / "lake")) == ["sales/orders"]
    assert "ready" in guide.run("Copy it")
    guide.run("Unmount before you leave")

    taken = orders.rows()
    orders.iceberg.append(tables.events(200))
    proxy.cut()
    away = catalog.rename(tmp_path / "away.db")
    guide.run("Work offline")
    assert engines.read_rows(home / "lake/sales/orders") == taken

    away.rename(catalog)
    proxy.heal()
    guide.run("Catch up")
    guide.run("Free space")
    proxy.cut()
    assert engines.read_rows(home / "lake/sales/orders") == orders.rows()

    guide.run("Remove the copy")
    assert not (home / "lake-cache").exists()
    assert guide.unrun == {}
