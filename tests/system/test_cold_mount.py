"""A good catalog says nothing of the store, so a first mount reads a table before it answers."""

import pytest

from harness import audit, tables, upkeep
from harness.driver import error_line
from harness.traffic import is_fetch


@pytest.fixture
def source(warehouse):
    for first, name in enumerate(("db/a", "db/b")):
        warehouse.write(name, tables.events(first + 1, 1))
    return upkeep.catalog_source(warehouse)


@pytest.mark.parametrize("fault", ["wrong keys", "no store"])
def test_store_that_gives_no_table_fails_the_mount(floefs, minio, proxy, source, fault):
    if fault == "wrong keys":
        floefs.env["AWS_SECRET_ACCESS_KEY"] = "mistyped"
    else:
        proxy.cut()
    line = error_line(floefs.try_mount(source, "--timeout", "3s"))
    assert ("secret" if fault == "wrong keys" else proxy.endpoint()) in line
    assert "no other table can be read either" in line
    floefs.wait_for_exit()
    assert not floefs.mounts()
    assert not floefs.cache.exists()


def test_one_table_that_can_be_read_is_enough(floefs, proxy, source):
    proxy.fail(403, "AccessDenied", lambda request: is_fetch(request) and "/a/" in request.key)
    mount = floefs.mount(source)
    assert audit.ids(mount.path / "db/b") == [2]
