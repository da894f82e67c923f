"""What a replica owes its user, by the promises and the rules of retention and holds.

The model knows the primary's history and the true time, and nothing of how floefs keeps either.
Where the rules leave a choice, such as whose bytes count in "a quarter", it allows both answers.
"""

import hashlib
import io
import json
from dataclasses import dataclass

import pyarrow.parquet as pq

from crash.lake import State
from harness import audit, served
from harness.clock import DAY, HOUR, MINUTE
from harness.handmade import DATA

# For the seconds that a step takes.
SLACK_S = 5 * MINUTE


@dataclass
class Copy:
    """A version that a replica has held whole."""

    name: str
    state: State
    digests: dict  # of every file that it reaches, by path
    current_at: float  # the last time at which it is known not to have been superseded


def serial_of(path):
    return int(json.loads(path.read_bytes())["properties"]["serial"])


def digest(path):
    return hashlib.sha256(path.read_bytes()).digest()


def read_snapshot(snapshot):
    """Its live rows, and the URIs of its files."""
    manifests = [m["manifest_path"] for m in served.avro_records(snapshot["manifest-list"])]
    files = [entry["data_file"] for uri in manifests for entry in served.avro_records(uri)]
    deleted = {row for file in files if file["content"] != DATA for row in audit.deleted_rows(file)}
    ids = []
    for file in (file for file in files if file["content"] == DATA):
        rows = pq.ParquetFile(io.BytesIO(audit.contents(file))).read(["id"], use_threads=False)
        column = enumerate(rows["id"].to_pylist())
        ids += [id_ for position, id_ in column if (file["file_path"], position) not in deleted]
    return sorted(ids), [snapshot["manifest-list"], *manifests, *(f["file_path"] for f in files)]


class Copies:
    """The versions that one replica, a mount or a target, must still be able to give."""

    def __init__(self, lake):
        self._lake = lake
        self._copies = {}  # by the path of the metadata file
        self.newest = {}  # by the table's name

    def add(self, name, path, now):
        """Reads a version that is said to be whole. It must have the rows of a commit."""
        if path not in self._copies:
            state = self._lake.states[serial_of(path)]
            metadata = json.loads(path.read_bytes())
            assert metadata["current-snapshot-id"] == state.snapshot_id, path
            paths, ids = {path}, {}
            for snapshot in metadata["snapshots"]:
                ids[snapshot["snapshot-id"]], uris = read_snapshot(snapshot)
                paths |= {audit.inside(path.parents[1], uri) for uri in uris}
            assert ids == state.ids, f"{path} has the wrong rows"
            self._copies[path] = Copy(name, state, {file: digest(file) for file in paths}, now)
        self.newest[name] = self._copies[path]

    def renew(self, names, now):
        """The last whole version of each of these tables is not superseded yet."""
        for name in self.newest.keys() & names:
            self.newest[name].current_at = now

    def release(self, before, held=()):
        """Owes no more what was superseded before that time. Returns those versions' paths."""
        released = [
            path
            for path, copy in self._copies.items()
            if copy.current_at < before + SLACK_S and not any(copy is each for each in held)
        ]
        for path in released:
            copy = self._copies.pop(path)
            if self.newest.get(copy.name) is copy:
                del self.newest[copy.name]
        return released

    def check(self, now):
        """Every file of every version reads, with the bytes that it had."""
        seen = {}
        for path, copy in self._copies.items():
            story = f"{path}, current {(now - copy.current_at) / DAY:.1f} days ago,"
            for file, expected in copy.digests.items():
                try:
                    seen[file] = seen.get(file) or digest(file)
                except OSError as error:
                    raise AssertionError(f"{story} is lost: {error}") from None
                assert seen[file] == expected, f"{story} has other bytes in {file}"
        return len(self._copies)


@dataclass
class Loss:
    name: str
    state: State
    at: float
    # Its last whole version. None if the loss need not count, as when the table was young.
    copy: Copy | None


class Holds:
    """Which tables the primary has lost, and so whether a hold must, or may, be in force."""

    def __init__(self, retention_s):
        self._retention_s = retention_s
        self._listed = {}
        self._born = {}  # by UUID
        self.losses = {}  # by UUID
        self._held = set()  # UUIDs

    def follow(self, listed, newest, now, is_certain):
        """Takes in the catalog's listing. With `is_certain`, floefs has had to believe it."""
        uuids = {state.uuid for state in listed.values()}
        self._note_births(listed, now)
        for name, state in self._listed.items():
            if state.uuid not in uuids:
                copy = newest.get(name)
                counts = is_certain and now - self._born[state.uuid] > 2 * HOUR
                counts = counts and copy and copy.state.uuid == state.uuid
                self.losses[state.uuid] = Loss(name, state, now, copy if counts else None)
        self._listed = listed

        for uuid, loss in list(self.losses.items()):
            heir = listed.get(loss.name)
            if uuid in uuids or (heir and 2 * heir.rows > loss.state.records):
                del self.losses[uuid]
            elif heir and 2 * heir.records >= loss.state.rows:
                loss.copy = None
        counted = {uuid for uuid, loss in self.losses.items() if loss.copy}
        recent = counted & self._since(now - self._retention_s + SLACK_S)
        if not self._held <= counted:
            self._held &= counted
            if not self._is_much(self._held, surely=True):
                self._held = set()
        if any(self.losses[uuid].at == now for uuid in recent) and self._is_much(
            recent, surely=True
        ):
            self._held |= recent

    def held(self):
        """The versions that a hold must protect."""
        return [self.losses[uuid].copy for uuid in self._held]

    def may_begin(self, now):
        return self._is_much(self._since(now - self._retention_s - HOUR), surely=False)

    def accept(self):
        self.losses, self._held = {}, set()

    def discount(self, before):
        """Tables that were lost before that time may have been freed."""
        for uuid in self.losses.keys() - self._since(before + SLACK_S) - self._held:
            self.losses[uuid].copy = None

    def _note_births(self, listed, now):
        """Neither the first tables, nor one that replaces an old one, can be temporary."""
        born_at = now if self._born else -DAY
        for name, state in listed.items():
            replaced = self._listed.get(name)
            self._born.setdefault(state.uuid, self._born[replaced.uuid] if replaced else born_at)

    def _since(self, time):
        return {uuid for uuid, loss in self.losses.items() if loss.at > time}

    def _is_much(self, uuids, surely):
        """All tables, at least three and over a quarter, or over a quarter of the bytes: by every
        way of counting if `surely`, and else by some."""
        if not uuids:
            return False
        lost = sum(self.losses[uuid].state.size for uuid in uuids)
        left = sum(state.size for state in self._listed.values())
        tables = len(self._listed) + (len(uuids) if surely else 0)
        share = 0.4 if surely else 0.15
        is_many = len(uuids) >= 3 and 4 * len(uuids) > tables
        return not self._listed or is_many or lost > share * (lost + left)
