"""A mirror is up to date only if its heads equal the source's, whatever the log has said."""

import json

import pytest

from harness import downloads, nessie
from harness.driver import error_line
from harness.mirror import hashes, source_hash
from harness.proxy import Fault

pytestmark = pytest.mark.timeout(downloads.INSTALL_TIMEOUT_S)


def is_log(request):
    return request.key.endswith("/history")


def edit_log(proxy, ref, edit):
    """Has the source show the log of `ref` as `edit` leaves its entries, the oldest first."""

    def body(request):
        entries = edit(ref.log())[::-1]
        start = [each["commitMeta"]["hash"] for each in entries].index(
            request.key.split("@")[1].split("/")[0]
        )
        return json.dumps({"logEntries": entries[start:]}).encode()

    return proxy.add(Fault(is_log, body=body))


def failure(result):
    """The one error of a run that may have mirrored something first."""
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "up to date" not in result.stdout
    return line


def uri_of(pair, suffix):
    (name,) = (name for name in pair.files() if name.endswith(suffix))
    return pair.target + name


def test_keys_that_only_the_branch_may_show_are_mirrored_commit_by_commit(pair):
    main, table = pair.branch("main"), pair.table("a")
    main.commit({"guarded/a": table.append(1)})
    main.commit({"guarded/a": table.append(2), "db/b": pair.table("b").append(3)})
    assert nessie.Ref(main.server, "").contents(main.head()).keys() == {("db",), ("db", "b")}
    pair.push()
    pair.check_mirrored(main)
    assert pair.rows(main) == {"guarded.a": [1, 2], "db.b": [3]}


def test_a_branch_whose_keys_are_hidden_fails_and_loses_nothing(pair):
    main, blind = pair.branch("main"), pair.branch("blind")
    blind.commit({"guarded/b": pair.table("b").append(2)})
    assert "hides all of its keys" in failure(pair.run(ref="blind"))

    dev = pair.branch("dev", main.commit({"guarded/a": pair.table("a").append(1)}))
    dev.commit({"db/c": pair.table("c").append(3)})
    pair.push(ref="main")
    assert "but does not list it" in failure(pair.run(ref="dev"))
    assert pair.rows(dev) == {"guarded.a": [1], "db.c": [3]}


def test_commits_first_mirrored_without_their_hidden_keys_are_made_up_for(pair):
    dev = pair.branch("dev")
    dev.commit({"guarded/a": pair.table("a").append(1), "db/b": pair.table("b").append(2)})
    pair.push()
    main = pair.branch("main", dev.head())
    assert pair.push(ref="main")["commits"] == 1
    assert pair.rows(main) == {"guarded.a": [1], "db.b": [2]}
    assert not pair.push(ref="main")["changed"]
    main.commit(rename={"guarded/a": "db/a"})
    assert pair.push(ref="main")["refs"][0]["action"] == "advanced"
    assert pair.rows(main) == {"db.a": [1], "db.b": [2]}


def test_a_history_that_was_cut_starts_with_all_that_its_first_commit_holds(pair, proxies):
    main, table = pair.branch("main"), pair.table("a")
    main.commit({"db/a": table.append(1), "db/b": pair.table("b").append(10)})
    main.commit({"db/a": table.append(2)})
    main.commit({"db/a": table.append(3)})

    def cut(log):
        return [log[1] | {"parentCommitHash": nessie.NO_ANCESTOR}, log[2]]

    edit_log(proxies[pair.production.catalog], main, cut)
    pair.push(via=proxies)
    assert [source_hash(entry) for entry in pair.mirrored(main).log()] == hashes(main)[1:]
    assert pair.rows(main, hashes(pair.mirrored(main))[0]) == {"db.a": [1, 2], "db.b": [10]}
    assert pair.rows(main) == {"db.a": [1, 2, 3], "db.b": [10]}


def test_a_follower_compares_the_heads_after_a_commit_that_shows_nothing(pair, proxies):
    main, table = pair.branch("main"), pair.table("a")
    main.commit({"db/a": table.append(1), "db/b": pair.table("b").append(10)})
    follower = pair.start("--follow", "--json", "--interval", "50ms", via=proxies)
    assert json.loads(follower.stdout.readline())["commits"] == 1
    source = proxies[pair.production.catalog]
    edit_log(source, main, lambda log: [entry | {"operations": []} for entry in log])
    main.commit({"db/a": table.append(2)}, drop=["db/b"])
    assert json.loads(follower.stdout.readline())["commits"] == 2
    follower.terminate()
    follower.communicate(timeout=30)
    assert pair.rows(main) == {"db.a": [1, 2]}


def test_files_that_the_target_has_lost_or_damaged_are_sent_again(pair):
    main, store = pair.branch("main"), pair.mirror.store
    view = {"view-uuid": "u", "location": f"{pair.warehouse}/v"}
    uri = f"{pair.warehouse}/v/metadata/view.metadata.json"
    pair.production.store.put(uri, json.dumps(view).encode())
    content = {"type": "ICEBERG_VIEW", "metadataLocation": uri, "versionId": 1, "schemaId": 0}
    tables = {"db/a": pair.table("a").append(1), "db/b": pair.table("b").append(2)}
    main.commit(tables | {"db/v": content})
    pair.push()
    before = {name: store.get(pair.target + name) for name in pair.files()}
    held = {
        key[-1]: each.get("metadataLocation")
        for key, each in pair.mirrored(main).contents().items()
    }
    store.delete(uri_of(pair, "1.parquet"))
    store.delete(held["a"])
    for uri in (uri_of(pair, "2.parquet"), held["b"], held["v"]):
        store.put(uri, bytes(len(store.get(uri))))

    assert pair.push("--dry-run")["changed"]
    (ref,) = pair.push()["refs"]
    assert (ref["action"], ref["commits"], ref["files_copied"]) == ("mended", 0, 5)
    assert {name: store.get(pair.target + name) for name in pair.files()} == before
    assert not pair.push()["changed"]


def test_a_version_that_only_the_mirror_still_has_is_checked_there(pair):
    main, table = pair.branch("main"), pair.table("a")
    old = table.append(1)
    first = main.commit({"db/a": old})
    main.commit({"db/a": table.append(2)})
    pair.push()
    table.remove(old["metadataLocation"])
    result = pair.run("--at", first, ref="main")
    assert (result.returncode, pair.rows(main)) == (0, {"db.a": [1]})
    assert "the mirror has all its files" in result.stderr
    store, uri = pair.mirror.store, uri_of(pair, "1.parquet")
    for damaged in (bytes(len(store.get(uri))), b"short"):
        store.put(uri, damaged)
        assert "1.parquet has changed" in error_line(pair.run("--at", first, ref="main"))
    store.delete(uri)
    assert "1.parquet is gone" in error_line(pair.run("--at", first, ref="main"))


def test_lost_statistics_are_left_out_of_the_metadata(pair):
    main, table = pair.branch("main"), pair.table("a")
    snapshot = table.append(1)["snapshotId"]
    path = table.recorded("metadata/s.stats")
    table.metadata["statistics"] = [{"snapshot-id": snapshot, "statistics-path": path}]
    main.commit({"db/a": table.version_now()})

    def named():
        assert pair.run().returncode == 0
        return len(pair.metadata(pair.mirrored(main).contents()["db", "a"])["statistics"])

    assert (named(), named()) == (0, 0)
    table.put("metadata/s.stats", b"statistics")
    assert named() == 1


def test_an_include_that_matches_nothing_fails_a_run_and_warns_a_follower(pair):
    main = pair.branch("main")
    main.commit({"db/a": pair.table("a").append(1), "db/events": pair.table("e").append(2)})
    includes = ("--include", "db.a", "--include", "db.evnts")
    line = failure(pair.run(*includes))
    assert "db.evnts" in line
    assert "db.events" in line
    assert pair.rows(main) == {"db.a": [1]}

    follower = pair.start(*includes, "--follow", "--interval", "50ms")
    assert "warning: --include db.evnts" in follower.stderr.readline()
    main.commit(rename={"db/events": "db/evnts"})
    assert "advanced" in follower.stdout.readline()
    follower.terminate()
    assert (follower.stderr.read(), follower.wait(30)) == ("", 0)
