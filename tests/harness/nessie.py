"""A real Nessie on loopback, and a client that commits what PyIceberg has written.

A test that may be the first to start one needs a timeout of downloads.INSTALL_TIMEOUT_S.
"""

import atexit
import contextlib
import functools
import http.client
import json
import tempfile
import uuid
from pathlib import Path
from urllib.parse import quote

from harness import maven
from harness.loopback import HOST, free_port, is_listening
from harness.s3 import REGION
from harness.server_process import ServerProcess

ARTIFACT = "org.projectnessie.nessie:nessie-quarkus:0.99.0:runner"
API = "/api/v2"
# The hash of the empty history, from which every test's branch starts.
NO_ANCESTOR = "2e1cfa82b035c26cbbbdae632cea070514eb8b773f616aaeaf668e2f0be8f10d"
MAX_PAGES = 1000
# Everything is allowed, but a key whose first name is "guarded" is listed and logged only through
# a reference whose name ends in "main".
RULES = {
    "nessie.server.authorization.enabled": "true",
    "nessie.server.authorization.rules.all": (
        "op != 'READ_CONTENT_KEY' || !path.startsWith('guarded') || ref.endsWith('main')"
    ),
}
JVM_OPTIONS = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")


@functools.cache
def shared(role="source"):
    """The run's Nessie, or its "mirror". Tests keep apart by making branches of their own."""
    cleanup = contextlib.ExitStack()
    atexit.register(cleanup.close)
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=f"floefs-nessie-{role}-"))
    return cleanup.enter_context(Nessie(Path(folder), RULES if role == "source" else None))


def source(port):
    return f"nessie+http://{HOST}:{port}{API}"


def content(primary, **overrides):
    """What a commit records of a table as it now is. `overrides` take Nessie's names."""
    metadata = primary.iceberg.metadata
    return {
        "type": "ICEBERG_TABLE",
        "metadataLocation": primary.iceberg.metadata_location,
        "snapshotId": metadata.current_snapshot_id or -1,
        "schemaId": metadata.current_schema_id,
        "specId": metadata.default_spec_id,
        "sortOrderId": metadata.default_sort_order_id,
    } | overrides


class Nessie:
    """Runs while it is entered, and keeps everything in memory."""

    def __init__(self, folder, settings=None):
        self.folder, self.settings = folder, settings or {}
        self.port = free_port()
        self.uri = f"http://{HOST}:{self.port}{API}"
        self._process = None

    def __enter__(self):
        settings = {
            "quarkus.http.host": HOST,
            "quarkus.http.port": self.port,
            "quarkus.http.access-log.enabled": "false",
            "quarkus.management.host": HOST,
            "quarkus.management.port": 0,
            "quarkus.otel.sdk.disabled": "true",
            "nessie.version.store.type": "IN_MEMORY",
            "nessie.version.store.persist.cache-capacity-mb": 0,
        } | self.settings
        options = [f"-D{name}={value}" for name, value in settings.items()]
        command = [maven.java(21), *JVM_OPTIONS, *options, "-jar", *maven.jars(ARTIFACT)]
        self._process = ServerProcess(
            "Nessie", command, self.folder, self._is_ready, variables={"AWS_REGION": REGION}
        )
        return self

    def __exit__(self, *_):
        self._process.stop()

    def call(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, 60)) as connection:
            text = None if body is None else json.dumps(body)
            connection.request(method, f"{API}/{path}", text, {"Content-Type": "application/json"})
            response = connection.getresponse()
            reply = response.read()
        assert response.status == 200, f"{method} {path}: {response.status} {reply}"
        return json.loads(reply)

    def pages(self, path, key):
        items, query = [], ""
        for _ in range(MAX_PAGES):
            page = self.call("GET", f"{path}&max-records=250{query}")
            items += page[key]
            if not page["hasMore"]:
                return items
            query = f"&page-token={quote(page['token'], safe='')}"
        raise AssertionError(f"{path} has over {MAX_PAGES} pages")

    def refs(self):
        """Each reference's type and hash, by name."""
        return {ref["name"]: ref for ref in self.pages("trees?fetch=MINIMAL", "references")}

    def new_ref(self, name=None, at=NO_ANCESTOR, kind="BRANCH"):
        name = name or f"branch-{uuid.uuid4().hex[:12]}"
        origin = {"type": "DETACHED", "hash": at}
        self.call("POST", f"trees?name={quote(name, safe='')}&type={kind}", origin)
        return Ref(self, name)

    def _is_ready(self):
        return is_listening(self.port) and self.call("GET", "config")


class Ref:
    """A branch or a tag. A key is a tuple of names, or a path such as "db/events"."""

    def __init__(self, server, name):
        self.server = server
        self.name = name

    def head(self):
        return self.server.call("GET", self._path(""))["reference"]["hash"]

    def commit(self, tables=None, drop=(), rename=None, meta=None):
        """Makes one commit, with any namespaces that it needs, and returns its hash.

        `tables` maps keys to content(), and `rename` maps old keys to new ones. A key that is
        dropped as well gets a new table. `meta` is laid over the commitMeta.
        """
        head = self.head()
        held = self.contents(head)
        puts = {}
        for key, value in (tables or {}).items():
            old = None if key in drop else held.get(_key(key))
            puts[_key(key)] = value | ({"id": old["id"]} if old else {})
        puts |= {_key(new): held[_key(old)] for old, new in (rename or {}).items()}
        for namespace in {key[:depth] for key in puts for depth in range(1, len(key))} - set(held):
            puts[namespace] = {"type": "NAMESPACE", "elements": namespace}

        operations = [
            {"type": "DELETE", "key": {"elements": _key(key)}} for key in [*drop, *(rename or {})]
        ] + [{"type": "PUT", "key": {"elements": key}, "content": puts[key]} for key in puts]
        return self.send(head, operations, meta)["targetBranch"]["hash"]

    def send(self, head, operations, meta=None):
        body = {"commitMeta": {"message": "test"} | (meta or {}), "operations": operations}
        return self.server.call("POST", f"{self._path(head)}/history/commit", body)

    def merge(self, other):
        body = {"fromRefName": other.name, "fromHash": other.head()}
        self.server.call("POST", f"{self._path(self.head())}/history/merge", body)

    def pick(self, other):
        """Cherry-picks the head of another branch."""
        body = {"fromRefName": other.name, "hashesToTransplant": [other.head()]}
        self.server.call("POST", f"{self._path(self.head())}/history/transplant", body)

    def log(self):
        """Its commits with their operations, the oldest first."""
        return self.server.pages(f"{self._path('')}/history?fetch=ALL", "logEntries")[::-1]

    def contents(self, commit=""):
        entries = self.server.pages(f"{self._path(commit)}/entries?content=true", "entries")
        return {tuple(entry["name"]["elements"]): entry["content"] for entry in entries}

    def reset(self, commit):
        self.server.call("PUT", self._path(self.head()), {"type": "DETACHED", "hash": commit})

    def delete(self):
        self.server.call("DELETE", self._path(self.head()))

    def _path(self, commit):
        return f"trees/{quote(self.name, safe='')}@{commit}"


def _key(key):
    return tuple(key.split("/")) if isinstance(key, str) else key
