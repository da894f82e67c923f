"""What becomes of each kind of commit and content."""

import gzip
import json
from datetime import datetime

import pytest

from harness import downloads, nessie
from harness.driver import error_line
from harness.mirror import hashes, put, source_hash
from harness.proxy import Fault
from harness.s3 import client_environment

pytestmark = pytest.mark.timeout(downloads.INSTALL_TIMEOUT_S)


def id_of(ref, *key):
    return ref.contents()[key]["id"]


def test_a_commit_keeps_its_words_and_is_audited(pair):
    main, audit = pair.branch("main"), pair.floefs.folder / "audit.jsonl"
    meta = {
        "message": "Load März\n\nby hand",
        "authors": ["ann", "bo"],
        "allSignedOffBy": ["cy"],
        "authorTime": "2020-01-02T03:04:05.678901Z",
        "allProperties": {"ticket": ["1", "2"]},
    }
    main.commit({"db/a": pair.table("a").append(1), "db/b": pair.table("b").append(2)}, meta=meta)
    summary = pair.push("--audit", audit)

    pair.check_mirrored(main)
    (entry,) = pair.mirrored(main).log()
    assert entry["commitMeta"]["allProperties"]["ticket"] == ["1", "2"]
    assert pair.rows(main) == {"db.a": [1], "db.b": [2]}
    line = json.loads(audit.read_text())
    assert datetime.fromisoformat(line.pop("time")).tzinfo
    assert line == {
        "ref": main.name,
        "source_hash": main.head(),
        "target_hash": pair.mirrored(main).head(),
        "tables": ["db.a", "db.b"],
        "files": len(pair.files()),
        "bytes": sum(pair.files().values()),
        "skipped_commits": 0,
    }
    assert (summary["commits"], summary["files_copied"]) == (1, 8)

    assert not pair.push("--audit", audit)["changed"]
    assert len(audit.read_text().splitlines()) == 1


def test_a_rename_keeps_the_table_and_a_new_table_under_its_name_does_not(pair):
    main, table = pair.branch("main"), pair.table("a")
    main.commit({"db/a": table.append(1)})
    pair.push()
    copy = pair.mirrored(main)
    first_id = id_of(copy, "db", "a")

    main.commit(rename={"db/a": ("other", "a.b")})
    assert pair.push()["files_copied"] == 0
    main.commit({("other", "a.b"): table.append(2)})
    pair.push()
    assert id_of(copy, "other", "a.b") == first_id

    main.commit({("other", "a.b"): pair.table("a").append(3)}, drop=[("other", "a.b")])
    main.commit(drop=["db"])
    pair.push()
    assert id_of(copy, "other", "a.b") != first_id
    assert pair.rows(main) == {"other.a.b": [3]}
    pair.check_mirrored(main)


def test_a_commit_may_choose_an_older_snapshot_of_a_file(pair):
    main, table = pair.branch("main"), pair.table("a")
    table.append(1)
    content = table.append(2)
    main.commit({"db/a": content})
    main.commit({"db/a": content | {"snapshotId": 1}})
    pair.push()
    assert pair.rows(main) == {"db.a": [1]}
    assert pair.rows(main, hashes(pair.mirrored(main))[0]) == {"db.a": [1, 2]}


def test_no_view_or_namespace_leads_to_production(pair):
    main, home = pair.branch("main"), f"{pair.warehouse}/v"
    view = {
        "view-uuid": "u",
        "location": home,
        "properties": {"comment": "c", "write.metadata.path": f"{home}/m", "s3.endpoint": "x"},
    }
    uri = f"{home}/m/00000-1.gz.metadata.json"
    pair.production.store.put(uri, gzip.compress(json.dumps(view).encode()))
    properties = {"owner": "ann", "location": pair.warehouse, "db.Password": "x"}
    main.commit(
        {
            "db": {"type": "NAMESPACE", "elements": ["db"], "properties": properties},
            "v": {"type": "ICEBERG_VIEW", "metadataLocation": uri, "versionId": 1, "schemaId": 0},
            "f": {"type": "UDF", "sqlText": "1", "dialect": "spark"},
        }
    )
    pair.push()
    pair.check_mirrored(main)
    contents = pair.mirrored(main).contents()
    assert contents["db",]["properties"] == {"owner": "ann"}
    copy = pair.metadata(contents["v",])
    assert copy["location"].startswith(f"{pair.target}/")
    assert copy["properties"] == {"comment": "c"}


def test_no_table_or_commit_gives_a_secret_away(pair):
    main, table = pair.branch("main"), pair.table("a")
    secrets = {"s3.secret-access-key": "x", "write.data.path": f"{pair.warehouse}/a/data"}
    table.metadata["properties"] = secrets | {"owner": "ann"}
    main.commit({"db/a": table.append(1)}, meta={"properties": {"jobToken": "x", "job": "etl"}})
    pair.push()
    (entry,) = pair.mirrored(main).log()
    assert {"jobToken", "job"} & entry["commitMeta"]["allProperties"].keys() == {"job"}
    assert pair.metadata(pair.mirrored(main).contents()["db", "a"])["properties"] == {
        "owner": "ann"
    }


def test_content_that_cannot_be_copied_is_refused_by_name(pair):
    main = pair.branch("main")
    first = main.commit({"db/a": pair.table("a").append(1)})
    delta = {"metadataLocationHistory": ["x"], "checkpointLocationHistory": ["y"]}
    main.commit({"db/d": {"type": "DELTA_LAKE_TABLE"} | delta})
    result = pair.run()
    assert result.returncode == 1
    assert all(word in result.stderr for word in ("db.d", "DELTA_LAKE_TABLE", "--exclude"))
    assert [source_hash(entry) for entry in pair.mirrored(main).log()] == [first]


def test_a_filter_keeps_every_commit_and_only_the_chosen_tables(pair):
    main = pair.branch("main")
    main.commit({"db/a": pair.table("a").append(1), "private/b": pair.table("b").append(2)})
    main.commit({"private/c": pair.table("c").append(3)})
    main.commit(rename={"private/b": "db/b", "db/a": "private/a"})
    pair.push("--exclude", "private")
    assert [source_hash(entry) for entry in pair.mirrored(main).log()] == hashes(main)
    assert set(pair.mirrored(main).contents()) == {("db",), ("db", "b")}
    assert not any(name.startswith("/c-") for name in pair.files())
    assert "another --include or --exclude" in error_line(pair.run())


def test_a_commit_without_operations_is_mirrored(pair):
    main = pair.branch("main")
    main.send(main.head(), [{"type": "UNCHANGED", "key": {"elements": ["x"]}}])
    main.send(main.head(), [put("db", {"type": "NAMESPACE", "elements": ["db"]})])
    pair.push()
    pair.check_mirrored(main)


def test_a_table_in_no_namespace_is_given_one(pair, proxies):
    """Today's Nessie refuses such a commit, so the proxy shows the log as an old one has it."""
    main = pair.branch("main")
    main.commit({"x/y/a": pair.table("a").append(1)})
    (entry,) = main.log()
    entry["operations"] = [op for op in entry["operations"] if len(op["key"]["elements"]) == 3]
    old_log = json.dumps({"logEntries": [entry]}).encode()
    fault = Fault(lambda request: request.query.get("fetch") == "ALL", body=lambda _: old_log)
    proxies[pair.production.catalog].add(fault)
    pair.push(via=proxies)
    assert fault.hits == 1
    assert set(pair.mirrored(main).contents()) == {("x",), ("x", "y"), ("x", "y", "a")}


def test_a_dry_run_counts_what_a_push_then_does(pair):
    main, table = pair.branch("main"), pair.table("a")
    main.commit({"db/a": table.append(1)})
    dev = pair.branch("dev", main.commit({"db/a": table.append(2)}))
    dev.commit({"db/a": table.append(3)})
    audit = pair.floefs.folder / "audit.jsonl"
    planned = pair.push("--dry-run", "--audit", audit)
    assert (pair.names(), pair.mirror.store.sizes(pair.target), audit.exists()) == ([], {}, False)
    done = pair.push()
    assert (planned["commits"], planned["files_copied"]) == (3, 12)
    assert (done["commits"], done["files_copied"]) == (3, 12)


def test_history_starts_at_the_oldest_whole_state(pair):
    main, a, b = pair.branch("main"), pair.table("a"), pair.table("b")
    main.commit({"db/a": a.append(1)})
    main.commit({"db/b": b.append(10)})
    main.commit({"db/b": b.append(11)}, rename={"db/a": "db/c"})
    main.commit({"db/c": a.overwrite(2)})
    main.commit({"db/c": a.append(3)})
    a.remove("data/1.parquet")
    result = pair.run()

    assert result.returncode == 0
    assert "gone from 3 of its commits" in result.stderr
    assert f"oldest whole state after them, commit {hashes(main)[3]}" in result.stderr
    assert result.stderr.count("db.c is mirrored with only the current snapshot") == 1
    assert [source_hash(entry) for entry in pair.mirrored(main).log()] == hashes(main)[3:]
    assert pair.rows(main) == {"db.b": [10, 11], "db.c": [2, 3]}
    pair.check_whole(main)


def test_a_gap_in_later_history_may_swap_tables(pair):
    main, gone = pair.branch("main"), pair.table("gone")
    main.commit({"db/a": pair.table("a").append(1), "db/b": pair.table("b").append(2)})
    pair.push()
    content = gone.append(9)
    main.commit({"db/gone": content}, rename={"db/a": "db/x"})
    main.commit(rename={"db/b": "db/a"})
    main.commit(drop=["db/gone"], rename={"db/x": "db/b"})
    gone.remove(content["metadataLocation"])
    assert pair.push()["refs"][0]["skipped_commits"] == 2
    assert pair.rows(main) == {"db.a": [2], "db.b": [1]}


def test_a_head_that_is_not_whole_is_an_error(pair):
    main, table = pair.branch("main"), pair.table("a")
    main.commit({"db/a": table.append(1)})
    main.commit({"db/a": table.append(2)})
    table.remove("data/2.parquet")
    result = pair.run()
    assert result.returncode == 1
    assert "not whole" in result.stderr
    assert "data/2.parquet" in result.stderr
    assert pair.rows(main) == {"db.a": [1]}


def test_an_unreachable_file_skips_no_history(pair, proxies):
    main, table = pair.branch("main"), pair.table("a")
    main.commit({"db/a": table.append(1)})
    main.commit({"db/a": table.overwrite(2)})
    store = proxies[pair.production.store]
    store.fail(403, "AccessDenied", lambda request: request.key.endswith("/1.parquet"))
    assert "1.parquet" in error_line(pair.run(via=proxies))
    assert pair.names() == []
    pair.push()
    pair.check_mirrored(main)


def test_a_table_has_its_say_on_history_and_on_being_mirrored(pair):
    main, table = pair.branch("main"), pair.table("a")
    table.append(1)
    main.commit({"db/a": table.overwrite(2)})
    pair.push("--history", "current")
    assert [name[-9:] for name in pair.files() if name.endswith(".parquet")] == ["2.parquet"]
    table.metadata["properties"]["replication.enabled"] = "false"
    main.commit({"db/a": table.append(3)})
    assert (pair.push()["commits"], pair.rows(main)) == (1, {})


def test_the_mirrors_token_goes_to_the_mirror_alone(pair, proxies):
    main = pair.branch("main")
    main.commit({"db/a": pair.table("a").append(1)})
    pair.target_settings["token"] = "nonprod-token"
    pair.push(via=proxies)
    logins = [
        {request.headers.get("authorization") for request in proxies[site.catalog].requests()}
        for site in (pair.production, pair.mirror)
    ]
    assert logins == [{None}, {"Bearer nonprod-token"}]
    reads = proxies[pair.production.catalog].requests() + proxies[pair.production.store].requests()
    assert all(request.method == "GET" or request.key.endswith("/contents") for request in reads)


@pytest.mark.parametrize("is_local", [False, True])
def test_odd_names_and_a_blank_message_need_only_the_usual_variables(pair, tmp_path, is_local):
    """Both sides are on one endpoint, or in local folders."""
    if is_local:
        pair.warehouse, pair.target = f"{tmp_path}/prod wh", f"{tmp_path}/mirror"
    main, table, key = pair.branch("feature/x-1.2"), pair.table("é a"), ("dé b.x", "täble 😀")
    main.commit({key: table.append(1)}, meta={"message": ""})
    pair.floefs.env |= client_environment(pair.production.store.endpoint)
    source, catalog = (nessie.source(site.catalog.port) for site in (pair.production, pair.mirror))
    pair.floefs.succeed("push", source, pair.target, "--register", catalog, "--ref", main.name)
    (entry,) = pair.mirrored(main).log()
    assert entry["commitMeta"]["message"] == ""
    uri = pair.mirrored(main).contents()[key]["metadataLocation"].removeprefix("file://")
    (snapshot,) = json.loads(table.storage.get(uri))["snapshots"]
    assert f"{pair.target}/" in snapshot["manifest-list"]


def test_one_metadata_file_may_be_mirrored_with_and_without_its_history(pair):
    main, table = pair.branch("main"), pair.table("a")
    tag = {"snapshot-id": table.append(1)["snapshotId"], "type": "tag"}
    ref = {"snapshot-id": table.append(2)["snapshotId"], "type": "branch"}
    table.metadata["refs"] = {"main": ref | {"min-snapshots-to-keep": 5}, "audited": tag}
    main.commit({"db/a": table.version_now()})
    assert pair.run("--history", "current").stderr.count("tag audited") == 1
    refs = pair.metadata(pair.mirrored(main).contents()["db", "a"])["refs"]
    assert refs == {"main": table.metadata["refs"]["main"]}
    main.commit(rename={"db/a": "db/b"})
    pair.push()
    assert (
        pair.metadata(pair.mirrored(main).contents()["db", "b"])["refs"] == table.metadata["refs"]
    )
