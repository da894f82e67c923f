"""A path whose bytes are held is added again, by a later snapshot or another table."""

import pytest

from harness import audit, handmade, served
from harness.driver import error_line
from harness.scripted import ScriptedRest
from harness.traffic import is_data_fetch

DATA = "data/a.parquet"


def copied(floefs, source):
    mount = floefs.mount(source, "--no-background")
    mount.prefetch()
    return mount


@pytest.mark.parametrize(
    ("ids", "status"),
    [([7, 8, 9], handmade.ADDED), ([7, 8, 9], handmade.EXISTING), ([7, 8, 9, 10], handmade.ADDED)],
    ids=["same-size", "in-a-merged-manifest", "other-size"],
)
def test_new_bytes_get_a_new_name(floefs, proxy, table, ids, status):
    old = table.data(DATA, [1, 2, 3])
    old_bytes = table.get(DATA)
    table.commit(old)
    mount = copied(floefs, table.uri)

    new = table.data(DATA, ids)
    assert (new["file_size_in_bytes"] == old["file_size_in_bytes"]) == (len(ids) == 3)
    table.commit(new | {"status": status})
    mount.prefetch()
    assert audit.ids(mount.path) == ids

    table.commit(new, table.data("data/b.parquet", [20]))
    mount.prefetch()
    proxy.cut()
    mount.remount()
    assert audit.ids(mount.path) == [*ids, 20]
    assert audit.ids(mount.path, 1) == [1, 2, 3]
    assert (mount.path / DATA).read_bytes() == old_bytes


def test_a_push_from_the_cache_never_takes_the_old_bytes(floefs, table, tmp_path):
    table.commit(table.data(DATA, [1, 2, 3]))
    mount = copied(floefs, table.uri)
    table.commit(table.data(DATA, [7, 8, 9]))
    mount.prefetch()
    assert "has been replaced" in error_line(floefs.run("push", mount.path, tmp_path / "target"))


def test_either_file_is_pushed_from_the_cache_alone(floefs, proxy, table, tmp_path):
    table.commit(table.data(DATA, [1, 2, 3]))
    mount = copied(floefs, table.uri)
    table.commit(table.data(DATA, [7, 8, 9]))
    mount.prefetch()
    proxy.cut()
    push = ("push", mount.path, "--history", "current")
    floefs.succeed(*push, tmp_path / "new")
    assert audit.ids(tmp_path / "new") == [7, 8, 9]
    floefs.succeed(*push, tmp_path / "old", "--at", "1")
    assert audit.ids(tmp_path / "old") == [1, 2, 3]
    assert "has been replaced" in error_line(
        floefs.run(*push, tmp_path / "old", "--log-level", "error")
    )


def test_delete_file_that_is_written_again_is_served_anew(floefs, table):
    data = table.data(DATA, [1, 2, 3])
    table.commit(data, table.position_deletes("data/deletes.parquet", (data, [0])))
    mount = copied(floefs, table.uri)
    table.commit(data, table.position_deletes("data/deletes.parquet", (data, [2])))
    mount.prefetch()
    assert audit.ids(mount.path) == [1, 2]
    assert audit.ids(mount.path, 1) == [2, 3]


@pytest.mark.parametrize("deletes_first", [True, False])
def test_replaced_data_and_position_deletes_are_refused_together(floefs, table, deletes_first):
    old = table.data(DATA, [1, 2, 3])
    earlier = [table.position_deletes("data/d.parquet", (old, [0]))] if deletes_first else []
    table.commit(old, *earlier)
    mount = copied(floefs, table.uri)
    new = table.data(DATA, [7, 8, 9])
    table.commit(new)
    if not deletes_first:
        mount.prefetch()
        table.commit(new, table.position_deletes("data/d.parquet", (new, [0])))

    assert f"{DATA} has been replaced" in error_line(floefs.run("prefetch", mount.path))
    assert f"{DATA} has been replaced" in floefs.run("status", mount.path, "--check").stderr
    with pytest.raises(OSError, match="Input/output error"):
        audit.ids(mount.path)


def test_table_made_anew_over_the_same_names_has_its_own_files(floefs, table):
    table.commit(table.data(DATA, [1, 2, 3]))
    with ScriptedRest() as rest:
        rest.tables["db", "t"] = table.publish("first.metadata.json")
        mount = copied(floefs, rest.source)
        anew = handmade.Table(table.storage, table.uri)
        anew.stage(anew.data(DATA, [7, 8, 9]))
        rest.tables["db", "t"] = anew.publish("second.metadata.json")
        mount.prefetch()
        assert audit.ids(mount.path / "db/t") == [7, 8, 9]


def test_statistics_that_are_written_again_are_served_anew(floefs, table):
    data = table.data(DATA, [1])
    mount = None
    for contents in (b"the first statistics", b"the later statistics"):
        table.put("metadata/stats", contents)
        entry = {"statistics-path": table.recorded("metadata/stats"), "file-size-in-bytes": 20}
        table.metadata["statistics"] = [entry | {"snapshot-id": table.stage(data)["snapshot-id"]}]
        table.publish()
        mount = mount or floefs.mount(table.uri, "--no-background")
        mount.prefetch()
        (shown,) = served.metadata(mount.path)["statistics"]
        assert served.local_path(shown["statistics-path"]).read_bytes() == contents


def test_another_table_compares_what_it_would_share(floefs, proxy, new_table, lake):
    first, second = new_table("first"), new_table("second")
    kept = first.data(f"{lake}/imports/kept.parquet", [0])
    first.commit(kept, first.data(f"{lake}/imports/replaced.parquet", [1, 2, 3]))
    mount = copied(floefs, lake)

    proxy.forget()
    second.commit(kept, second.data(f"{lake}/imports/replaced.parquet", [7, 8, 9]))
    mount.prefetch()
    assert audit.ids(mount.path / "second") == [0, 7, 8, 9]
    assert audit.ids(mount.path / "first") == [0, 1, 2, 3]
    assert proxy.body_bytes(lambda request: request.uri == kept["file_path"]) == 1


def test_files_that_are_carried_on_cost_no_request(floefs, proxy, table):
    data = table.data(DATA, [1, 2, 3])
    table.stage(data)
    with ScriptedRest() as rest:
        rest.tables["db", "t"] = table.publish("first.metadata.json")
        mount = copied(floefs, rest.source)

        proxy.forget()
        table.stage(data)
        rest.tables["db", "t"] = table.publish("second.metadata.json")
        mount.prefetch()
        assert proxy.requests(is_data_fetch) == []

        proxy.cut()
        rest.tables["db", "renamed"] = rest.tables.pop(("db", "t"))
        floefs.succeed("prefetch", mount.path)
        assert audit.ids(mount.path / "db/renamed") == [1, 2, 3]
