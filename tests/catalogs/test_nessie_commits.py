"""What a Nessie commit means for the mount: whole, with its own ids, and in Nessie's order."""

import os
import time
import uuid

import pytest
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType

from harness import nessie, served, spark, tables
from harness.downloads import INSTALL_TIMEOUT_S
from harness.engines import read_rows
from harness.nessie import content
from harness.traffic import is_fetch_of
from harness.waiting import wait_until
from harness.watch import OFTEN, snapshot_of, wait_for_error, wait_for_names, wait_for_snapshot

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)


@pytest.fixture
def branch():
    return nessie.shared().new_ref()


@pytest.fixture
def follow(floefs, branch):
    source = nessie.source(branch.server.port)
    return lambda *options: floefs.mount(source, "--ref", branch.name, *OFTEN, *options)


def snapshot_ids(primary):
    return [snapshot.snapshot_id for snapshot in primary.iceberg.snapshots()]


@pytest.mark.parametrize("publish", ["latest", "complete"])
def test_two_table_commits_are_never_seen_half_applied(follow, branch, warehouse, publish):
    names, last = ("a", "b"), 6
    primaries = [warehouse.create(f"db/{name}", tables.events(0).schema) for name in names]
    commits = []
    for index in range(last + 1):
        for primary in primaries:
            primary.iceberg.append(tables.events(2 * index, count=2))
        commits.append(dict(zip(names, map(content, primaries), strict=True)))
    branch.commit(commits[0])
    mount = follow("--publish", publish)
    for name in names:
        wait_for_snapshot(mount.path / name, commits[0][name]["snapshotId"])

    def shown(name):
        return [each[name]["snapshotId"] for each in commits].index(snapshot_of(mount.path / name))

    # A table that is read later may never be at an earlier commit.
    seen, deadline = [0], time.monotonic() + 60
    for index in range(1, last + 1):
        branch.commit(commits[index])
        while seen[-1] < index:
            assert time.monotonic() < deadline
            seen += map(shown, names)
    assert seen == sorted(seen)


@pytest.mark.parametrize("slow_is_new", [False, True], ids=["old", "new"])
@pytest.mark.parametrize("publish", ["latest", "complete"])
def test_commit_waits_for_its_slowest_table(follow, branch, warehouse, proxy, publish, slow_is_new):
    quick, slow = (warehouse.write(f"db/{name}", tables.events(0)) for name in ("quick", "slow"))
    branch.commit({"quick": content(quick), "gone": content(quick)})
    if not slow_is_new:
        branch.commit({"slow": content(slow)})
    mount = follow("--publish", publish)
    wait_for_snapshot(mount.path / "quick", quick.snapshot_id)
    before = mount.tables()["quick"]["snapshot_id"], sorted(os.listdir(mount.path))

    old_files = set(slow.data_files())
    for primary in (quick, slow):
        primary.iceberg.append(tables.events(100))
    (new_file,) = set(slow.data_files()) - old_files
    held = new_file if publish == "complete" else slow.iceberg.metadata_location
    stall = proxy.stall(is_fetch_of(held))
    branch.commit({"quick": content(quick), "slow": content(slow)}, drop=["gone"])
    wait_until(lambda: stall.hits, "the slow table's file to be asked for")
    time.sleep(0.4)
    assert (str(snapshot_of(mount.path / "quick")), sorted(os.listdir(mount.path))) == before

    proxy.heal()
    wait_for_snapshot(mount.path / "quick", quick.snapshot_id)
    assert sorted(os.listdir(mount.path)) == ["quick", "slow"]
    assert snapshot_of(mount.path / "slow") == slow.snapshot_id


def test_commit_with_a_table_that_fails_to_load_waits_for_it(follow, branch, warehouse, proxy):
    good, bad = (warehouse.write(f"db/{name}", tables.events(0)) for name in ("good", "bad"))
    branch.commit({"good": content(good), "bad": content(bad)})
    mount, before = follow(), good.snapshot_id
    wait_for_snapshot(mount.path / "good", before)

    for primary in (good, bad):
        primary.iceberg.append(tables.events(100))
    proxy.fail(404, "NoSuchKey", is_fetch_of(bad.iceberg.metadata_location))
    branch.commit({"good": content(good), "bad": content(bad)})
    wait_for_error(mount, "bad", bad.iceberg.metadata_location)
    assert snapshot_of(mount.path / "good") == before

    proxy.heal()
    wait_for_snapshot(mount.path / "good", good.snapshot_id)
    assert snapshot_of(mount.path / "bad") == bad.snapshot_id


def test_ids_of_the_commit_override_the_metadata_file(follow, branch, warehouse):
    primary = warehouse.write("db/events", tables.events(0))
    old, old_rows = content(primary), primary.rows()
    with primary.iceberg.update_schema() as schema:
        schema.add_column("extra", LongType())
    with primary.iceberg.update_spec() as spec:
        spec.add_identity("kind")
    with primary.iceberg.update_sort_order() as order:
        order.asc("id", IdentityTransform())
    primary.iceberg.append(tables.events(100))
    new = content(primary)

    def ids(folder):
        keys = ("current-snapshot-id", "current-schema-id", "default-spec-id")
        return [served.metadata(folder)[key] for key in (*keys, "default-sort-order-id")]

    branch.commit({"t": old | {"metadataLocation": new["metadataLocation"]}})
    folder = follow().path / "t"
    assert ids(folder) == [old["snapshotId"], 0, 0, 0]
    assert read_rows(folder) == old_rows

    branch.commit({"t": new})
    wait_for_snapshot(folder, primary.snapshot_id)
    assert ids(folder) == [primary.snapshot_id, 1, 1, 1]


def test_rename_and_drop_leave_the_old_paths_readable(follow, branch, events):
    branch.commit({"db/old": content(events), "db/dropped": content(events)})
    mount = follow()
    wait_for_snapshot(mount.path / "db/dropped", events.snapshot_id)
    branch.commit(rename={"db/old": "db/new"}, drop=["db/dropped"])
    wait_for_names(mount.path / "db", "new")
    assert list(mount.tables()) == ["db/new"]
    for name in ("new", "dropped"):
        assert read_rows(mount.path / "db" / name) == events.rows()


def test_branch_reset_is_published_as_a_new_version(follow, branch, warehouse):
    primary = warehouse.write("db/events", tables.events(0))
    first, first_rows = branch.commit({"t": content(primary)}), primary.rows()
    primary.iceberg.append(tables.events(100))
    branch.commit({"t": content(primary), "later": content(primary)})
    mount = follow()
    wait_for_snapshot(mount.path / "t", primary.snapshot_id)

    branch.reset(first)
    wait_for_snapshot(mount.path / "t", snapshot_ids(primary)[0])
    assert os.listdir(mount.path) == ["t"]
    assert (mount.path / "t/metadata/version-hint.text").read_text() == "2"
    assert read_rows(mount.path / "t") == first_rows


def test_at_a_snapshot_id_is_left_to_the_tables_history(follow, branch, events):
    branch.commit({"t": content(events)})
    first = snapshot_ids(events)[0]
    assert snapshot_of(follow("--at", str(first)).path / "t") == first


def test_tables_that_spark_commits_read_as_in_spark(follow, branch, warehouse, s3):
    session, catalog = spark.shared(), f"c{uuid.uuid4().hex}"
    properties = {"type": "nessie", "uri": branch.server.uri, "ref": branch.name}
    session.add_catalog(
        catalog, properties | {"warehouse": warehouse.uri} | spark.s3_properties(s3.endpoint)
    )
    table = f"{catalog}.db.t"
    session.sql(f"CREATE NAMESPACE {catalog}.db")
    session.sql(f"CREATE TABLE {table} (id BIGINT) USING iceberg")
    mount = follow()
    assert served.metadata(mount.path / "db/t")["snapshots"] == []

    session.sql(f"INSERT INTO {table} VALUES (1), (2), (3)")
    # Spark takes a commit's snapshot of -1 to mean the metadata file's.
    other = warehouse.write("db/other", tables.events(0))
    branch.commit({"db/other": content(other, snapshotId=-1)})
    wait_for_snapshot(mount.path / "db/other", other.snapshot_id)
    assert read_rows(mount.path / "db/t") == session.read(table) == [{"id": n} for n in (1, 2, 3)]
    assert session.read(f"{catalog}.db.other") == other.rows()


def test_recovery_shows_a_complete_table_beside_one_that_never_was(
    floefs, follow, branch, warehouse, proxy
):
    whole, partial = (warehouse.write(f"db/{name}", tables.events(0)) for name in ("whole", "part"))
    branch.commit({"whole": content(whole)})
    mount = follow("--no-background")
    mount.prefetch()
    rows = whole.rows()
    whole.iceberg.append(tables.events(100))
    branch.commit({"whole": content(whole), "partial": content(partial)})
    floefs.succeed("wait", mount.path)
    mount.unmount()

    proxy.cut()
    mount = follow("--publish", "complete")
    assert os.listdir(mount.path) == ["whole"]
    assert read_rows(mount.path / "whole") == rows
