"""Following a real Nessie: how soon a commit shows, and what it costs in requests and memory.

Tables lie behind the slow link; Nessie is reached directly.
"""

import contextlib
import io
import statistics
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from bench import measure
from bench.row import Row
from harness import driver, handmade, nessie, served
from harness.proxy import Proxy
from harness.s3 import BUCKET, client_environment
from harness.waiting import wait_until
from harness.watch import snapshot_of, wait_for_snapshot

INTERVAL_S = 1
MAX_EXTRA_S = 1
MANIFESTS = 100
FILES_PER_MANIFEST = 1000
IDLE_REFS = 3
IDLE_POLLS = 10
TABLES = 2000
MAX_ANON_MIB = 256


@contextlib.contextmanager
def mounted(rig, refs, *options, endpoint=None, port=None):
    """`endpoint` replaces the rig's S3 endpoint, and `port` Nessie's."""
    folder = Path(tempfile.mkdtemp(dir=rig.scratch))
    # The driver kills a daemon that lives longer than a test may.
    driver.WATCHDOG_S = 4 * measure.TIMEOUT_S
    floefs = driver.Floefs(rig.floefs, folder, client_environment(endpoint or rig.endpoint))
    source = nessie.source(port or nessie.shared().port)
    choice = [word for ref in refs for word in ("--ref", ref.name)]
    try:
        yield floefs.mount(source, *choice, "--interval", f"{INTERVAL_S}s", *options)
    finally:
        # Closing prints the daemon's log, which is no result.
        with contextlib.redirect_stdout(io.StringIO()):
            floefs.close()


@contextlib.contextmanager
def scratch_table(rig):
    uri = f"s3://{BUCKET}/follow/{uuid.uuid4().hex}"
    try:
        yield handmade.Table(handmade.Storage(rig.server), uri)
    finally:
        for leftover in rig.server.sizes(uri):
            rig.server.delete(leftover)


def content(uri, snapshot_id):
    """Of a snapshot that write_snapshot has written."""
    location = f"{uri}/metadata/{snapshot_id}.metadata.json"
    ids = {"snapshotId": snapshot_id, "schemaId": 0, "specId": 0, "sortOrderId": 0}
    return {"type": "ICEBERG_TABLE", "metadataLocation": location} | ids


def write_snapshot(table, manifests):
    snapshot_id = table.snapshot(*manifests)["snapshot-id"]
    table.publish(f"{snapshot_id}.metadata.json")
    return content(table.uri, snapshot_id)


def write_append(table, manifests):
    """Writes a snapshot with one more file, whose manifest joins `manifests`."""
    number = len(manifests)
    manifests.append(table.manifest(table.data(f"data/{number}.parquet", [number])))
    return write_snapshot(table, manifests)


def seconds_to_show(branch, folder, commit):
    """Counted from before the commit is sent."""
    start = time.monotonic()
    branch.commit({folder.name: commit})
    wait_for_snapshot(folder, commit["snapshotId"])
    return time.monotonic() - start


def lag(rig, runs):
    branch, manifests, lags = nessie.shared().new_ref(), [], []
    with scratch_table(rig) as table:
        branch.commit({"t": write_append(table, manifests)})
        commits = [write_append(table, manifests) for _ in range(4 * runs)]
        with mounted(rig, [branch]) as mount:
            wait_for_snapshot(mount.path / "t", 1)
            for index, commit in enumerate(commits):
                # Commits fall all over the period, the first just after a poll.
                time.sleep(INTERVAL_S * index / len(commits))
                lags.append(seconds_to_show(branch, mount.path / "t", commit))
    print(f"  median of {len(lags)} commits: {statistics.median(lags):.2f} s")
    work = f"Worst lag of a commit, with --interval {INTERVAL_S}s"
    yield Row(work, max(lags), max_value=INTERVAL_S + MAX_EXTRA_S)


def write_synthetic_manifests(table):
    """Their data files do not exist."""
    model = table.data("data/model.parquet", [0])

    def files(manifest):
        paths = (f"{table.uri}/data/{manifest}/{n}.parquet" for n in range(FILES_PER_MANIFEST))
        return [model | {"file_path": path} for path in paths]

    return [table.manifest(*files(manifest)) for manifest in range(MANIFESTS)]


def plan_scan(folder):
    """The data files of the current snapshot, from every one of its manifests."""
    manifests = served.avro_records(served.metadata(folder)["snapshots"][-1]["manifest-list"])
    return [
        entry["data_file"]["file_path"]
        for manifest in manifests
        for entry in served.avro_records(manifest["manifest_path"])
    ]


def append(rig, _runs):
    count = MANIFESTS * FILES_PER_MANIFEST
    branch = nessie.shared().new_ref()
    with scratch_table(rig) as table, Proxy(urlsplit(rig.endpoint).port) as proxy:
        manifests = write_synthetic_manifests(table)
        branch.commit({"t": write_snapshot(table, manifests)})
        old_files = set(rig.server.sizes(table.uri))
        commit = write_append(table, manifests)
        new_files = set(rig.server.sizes(table.uri)) - old_files

        with mounted(rig, [branch], "--no-background", endpoint=proxy.endpoint()) as mount:
            assert len(plan_scan(mount.path / "t")) == count
            print(f"  {len(proxy.requests())} requests to plan the first scan")
            proxy.forget()
            seconds = seconds_to_show(branch, mount.path / "t", commit)
            planned = plan_scan(mount.path / "t")
            assert len(planned) == count + 1
            assert served.local_path(planned[-1]).read_bytes().startswith(b"PAR1")
        asked = proxy.requests()
    print(f"  {seconds:.2f} s until the append shows")
    others = [request for request in asked if request.uri not in new_files]
    print(f"  {len(asked)} requests to plan again and read, for {len(new_files)} new files")
    work = f"One append to {count:,} files: requests for old ones"
    yield Row(work, len(others), "requests", max_value=0)


def idle(rig, _runs):
    server = nessie.shared()
    refs = [server.new_ref() for _ in range(IDLE_REFS)]
    with (
        scratch_table(rig) as table,
        Proxy(server.port) as gate,
        Proxy(urlsplit(rig.endpoint).port) as proxy,
    ):
        commit = write_append(table, [])
        for ref in refs:
            ref.commit({"t": commit})
        with mounted(rig, refs, endpoint=proxy.endpoint(), port=gate.port) as mount:
            mount.prefetch()
            # The count starts and ends halfway between two polls.
            gate.forget()
            wait_until(gate.requests, "a poll")
            time.sleep(INTERVAL_S / 2)
            gate.forget()
            proxy.forget()
            time.sleep(IDLE_POLLS * INTERVAL_S)
            to_nessie, to_store = len(gate.requests()), len(proxy.requests())
    assert to_nessie > 0, "the polls have stopped"
    work = f"{IDLE_POLLS} idle polls of {IDLE_REFS} Nessie branches"
    yield Row(work, to_nessie + to_store, "requests", max_value=IDLE_POLLS * IDLE_REFS)


def ensure_tables(rig):
    """The URIs of TABLES tables, each with two snapshots, by path. They stay between runs."""
    paths = [f"db{number % 20}/t{number}" for number in range(TABLES)]
    uris = {path: f"s3://{BUCKET}/follow/tables/{path}" for path in paths}

    def write(uri):
        table, manifests = handmade.Table(handmade.Storage(rig.server), uri), []
        for _ in range(2):
            write_append(table, manifests)

    finished = rig.server.folder / "follow-tables.finished"
    if not finished.exists():
        print(f"Writing {TABLES} tables", file=sys.stderr)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(write, uris.values()))
        finished.touch()
    return uris


def wait_for_all(mount, paths, snapshot_id, start):
    def are_ready():
        time.sleep(0.5)
        tables = mount.tables().values()
        states = [(table["snapshot_id"], table["offline_ready"]) for table in tables]
        return states == [(str(snapshot_id), True)] * len(paths)

    def are_shown():
        return all(snapshot_of(mount.path / path) == snapshot_id for path in paths)

    wait_until(are_shown, "every table to be shown", measure.TIMEOUT_S)
    shown_s = time.monotonic() - start
    wait_until(are_ready, "every table to be copied", measure.TIMEOUT_S)
    copied_s = time.monotonic() - start
    print(f"  commit {snapshot_id}: all shown in {shown_s:.1f} s, all copied in {copied_s:.1f} s")


def many_tables(rig, _runs):
    uris, branch = ensure_tables(rig), nessie.shared().new_ref()
    branch.commit({path: content(uri, 1) for path, uri in uris.items()})
    start = time.monotonic()
    with mounted(rig, [branch]) as mount:
        (daemon,) = mount.floefs.processes()
        with measure.sampled_anon_bytes(daemon) as samples:
            wait_for_all(mount, uris, 1, start)
            branch.commit({path: content(uri, 2) for path, uri in uris.items()})
            wait_for_all(mount, uris, 2, time.monotonic())
    work = f"{TABLES:,} Nessie tables, copied and then all changed"
    yield Row(work, max(samples) / 2**20, "MiB", max_value=MAX_ANON_MIB)
