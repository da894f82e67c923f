"""The SQL catalog."""

from harness import tables
from harness.engines import read_rows


def test_tables_are_served_under_their_namespaces(floefs, warehouse):
    primary = warehouse.write("db/events", tables.events(0))
    mount = floefs.mount(warehouse.catalog.properties["uri"])
    assert read_rows(mount.path / "db/events") == primary.rows()
