"""A table's owner steers its replication, and flags win."""

import os

import pytest

from harness import audit, tables, upkeep
from harness.traffic import is_data_fetch
from harness.waiting import wait_until

OFF = {"replication.enabled": "false"}


def test_table_is_turned_off_and_on_again(follow, catch_up, warehouse, primary, proxy):
    off = warehouse.write("db/off", tables.events(5, 1), properties=OFF)
    mount = follow()
    assert os.listdir(mount.path / "db") == ["t"]
    mount.prefetch()
    assert list(mount.tables()) == ["db/t"]
    assert proxy.uris(is_data_fetch) == set(primary.data_files())

    upkeep.set_properties(off, {"replication.enabled": "true"})
    upkeep.set_properties(primary, OFF)
    catch_up(mount)
    assert os.listdir(mount.path / "db") == ["off"]
    assert audit.ids(mount.path / "db/off") == [5]


def test_naming_a_table_wins_over_its_being_off(floefs, follow, primary):
    upkeep.set_properties(primary, OFF)
    assert audit.ids(follow("--include", "db.t").path / "db/t") == list(range(10))
    assert audit.ids(floefs.mount(primary.uri, at="one", cache="own").path) == list(range(10))


@pytest.mark.parametrize(
    ("value", "flags", "copies_history"),
    [
        ("current", [], False),
        ("current", ["--history", "all"], True),
        ("all", ["--history", "current"], False),
        ("nonsense", [], True),
    ],
)
def test_history_follows_the_property_unless_a_flag_is_given(
    follow, primary, proxy, value, flags, copies_history
):
    history = primary.data_files()
    upkeep.compact(primary)
    upkeep.set_properties(primary, {"replication.history": value})
    follow(*flags).wait_until_offline_ready()
    assert proxy.uris(is_data_fetch) == {*primary.data_files(), *history * copies_history}


@pytest.mark.parametrize("copier", ["background", "prefetch"])
def test_higher_priority_is_copied_first(follow, catch_up, warehouse, proxy, copier):
    priorities = {"a": "low", "b": "10", "c": "nonsense", "d": "high"}
    for name, priority in priorities.items():
        properties = {"replication.priority": priority}
        warehouse.write(f"db/{name}", tables.events(0, 3), properties=properties)
    mount = follow("--no-background")
    catch_up(mount)
    if copier == "prefetch":
        mount.prefetch()
    else:
        mount.unmount()
        follow().wait_until_offline_ready()
    assert [request.key.split("/")[2] for request in proxy.requests(is_data_fetch)] == list("bdca")


def test_urgent_table_that_cannot_be_copied_holds_up_no_other(follow, warehouse, primary, proxy):
    properties = {"replication.priority": "high"}
    warehouse.write("db/urgent", tables.events(0, 3), properties=properties)
    proxy.fail(403, "AccessDenied", lambda r: is_data_fetch(r) and "/urgent/" in r.key)
    mount = follow()
    wait_until(lambda: mount.tables()["db/urgent"]["error"], "the urgent copy to fail")
    wait_until(lambda: mount.tables()["db/t"]["offline_ready"], "the other to be copied")
    assert not mount.tables()["db/urgent"]["offline_ready"]
