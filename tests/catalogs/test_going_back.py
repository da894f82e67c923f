"""An answer that goes back is believed only once several in a row have agreed."""

import json
import os
import time

import pytest

from harness import audit, handmade, nessie, sql_lake, tables, versions
from harness.proxy import Fault, Proxy
from harness.scripted import Reply, ScriptedRest, is_load
from harness.waiting import wait_until
from harness.watch import OFTEN, wait_for_calls


def log_of(floefs):
    return (floefs.cache / "floefs.log").read_text()


@pytest.fixture
def follow(floefs):
    return lambda *options, source: floefs.mount(source, *OFTEN, *options)


@pytest.fixture
def catch_up(floefs):
    return lambda mount: floefs.succeed("wait", mount.path)


@pytest.fixture
def primary(warehouse):
    return warehouse.write("db/t", tables.events(0, 10))


@pytest.fixture
def replaced(follow, catch_up, s3, tmp_path):
    """A REST catalog whose db.t has been replaced, its mount, and both tables."""
    lake = sql_lake.Lake(handmade.Storage(s3), tmp_path)
    old, new = lake.new_table(), lake.new_table()
    with ScriptedRest() as catalog:
        catalog.tables["db", "t"] = old.metadata_uri
        mount = follow(source=catalog.source)
        catch_up(mount)
        catalog.tables["db", "t"] = new.metadata_uri
        catch_up(mount)
        yield catalog, mount, old, new


@pytest.mark.parametrize("answers", [1, 2])
def test_stale_answers_do_not_bring_a_replaced_table_back(floefs, catch_up, replaced, answers):
    catalog, mount, old, new = replaced
    stale = Reply(body={"metadata-location": old.metadata_uri, "metadata": {}})
    catalog.override(stale, is_load, times=answers)
    wait_for_calls(catalog, is_load, answers + 2)
    catch_up(mount)
    assert versions.numbers(mount.path / "db/t") == [1, 2]
    assert audit.ids(mount.path / "db/t") == new.ids
    assert "goes back" not in log_of(floefs)


def test_return_of_a_replaced_table_is_believed_after_two_seconds(floefs, replaced):
    catalog, mount, old, _ = replaced
    mount.unmount()
    catalog.tables["db", "t"] = old.metadata_uri
    asked, start = len(catalog.calls(is_load)), time.monotonic()
    result = floefs.succeed("prefetch", catalog.source, "--cache", floefs.cache)
    assert time.monotonic() - start >= 2
    assert len(catalog.calls(is_load)) >= asked + 3
    assert "warning: db/t goes back from" in result.stderr
    assert audit.ids(floefs.mount(catalog.source).path / "db/t") == old.ids


def test_nessie_head_goes_back_only_if_it_stays_there(floefs, follow, catch_up, warehouse, primary):
    server = nessie.shared()
    branch = server.new_ref()
    first = branch.commit({("db", "t"): nessie.content(primary)})
    primary.iceberg.append(tables.events(10, 10))
    other = warehouse.write("db/u", tables.events(1, 1))
    branch.commit({("db", "t"): nessie.content(primary), ("db", "u"): nessie.content(other)})
    with Proxy(server.port) as proxy:
        mount = follow("--ref", branch.name, source=nessie.source(proxy.port))
        catch_up(mount)
        stale = json.dumps({"reference": {"type": "BRANCH", "name": branch.name, "hash": first}})
        fault = proxy.add(
            Fault(
                lambda request: "entries" not in request.key,
                2,
                body=lambda _: stale.encode(),
                status=200,
            )
        )
        wait_until(lambda: fault.hits == 2, "the stale answers")
        catch_up(mount)
        assert versions.numbers(mount.path / "db/t") == [1]
        assert "dropped" not in log_of(floefs)

        branch.reset(first)
        catch_up(mount)
        assert audit.ids(mount.path / "db/t") == list(range(10))
        assert "warning: db/t goes back from" in log_of(floefs)
        mount.unmount()


def test_deleted_nessie_reference_begins_no_hold_but_an_emptied_one_does(
    floefs, follow, catch_up, primary
):
    def report(path):
        return json.loads(floefs.succeed("status", path, "--json").stdout)

    server = nessie.shared()
    prefix = f"held-{os.urandom(4).hex()}-"
    deleted, emptied = server.new_ref(prefix + "a"), server.new_ref(prefix + "b")
    for branch in (deleted, emptied):
        branch.commit({("db", "t"): nessie.content(primary)})
    mount = follow("--ref", prefix + "*", source=nessie.source(server.port))
    catch_up(mount)
    deleted.delete()
    catch_up(mount)
    assert [row["held"] for row in report(mount.path)["dropped"]] == [False]
    emptied.reset(nessie.NO_ANCESTOR)
    wait_until(lambda: report(mount.path)["hold"], "a hold")
    assert os.listdir(mount.path) == [emptied.name]
