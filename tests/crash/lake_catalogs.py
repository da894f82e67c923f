"""The kinds of source that a Lake can have, each with the ways in which it fails."""

import contextlib
import itertools
import json
import sqlite3

from harness import nessie, rest
from harness.loopback import HOST
from harness.proxy import Fault, Proxy
from harness.scripted import ScriptedRest
from harness.soak import IS_SOAK

KINDS = ("folder", "rest", "nessie", "sql")
# As in RestServer.java.
CATALOG_NAME = "primary"
SQL_SCHEMA = """
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name, table_namespace, table_name, metadata_location, previous_metadata_location,
        iceberg_type);
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name, namespace, property_key, property_value);
"""
# With the first, every table fails; with the second, the listing does.
SQL_REFUSALS = (
    (
        "iceberg_tables RENAME metadata_location TO hidden",
        "iceberg_tables RENAME hidden TO metadata_location",
    ),
    ("iceberg_tables RENAME TO hidden", "hidden RENAME TO iceberg_tables"),
)


class Catalog:
    """By itself it stands for a folder, whose tables are whatever the store lists."""

    source = None
    options = ()

    def __init__(self, proxy):
        self.proxy = proxy

    def list(self, states):
        """From now on, names these States."""

    def mark(self):
        """What rewind() needs, besides the States, to bring back this moment."""

    def rewind(self, states, mark):
        self.list(states)

    @contextlib.contextmanager
    def refusing(self):
        self.proxy.fail(403, "AccessDenied")
        yield
        self.proxy.heal()

    def answer_stale(self, states, mark):
        """Has two answers come from that moment. Returns the Fault, if this kind can do so."""


class Sql(Catalog):
    def __init__(self, path):
        super().__init__(None)
        self.source = f"sqlite:///{path}"
        self._path = path
        self._refusals = itertools.cycle(SQL_REFUSALS)
        with self._transaction() as database:
            database.executescript(SQL_SCHEMA)
            database.execute(
                "INSERT INTO iceberg_namespace_properties VALUES (?, 'db', 'exists', 'true')",
                [CATALOG_NAME],
            )

    def list(self, states):
        with self._transaction() as database:
            database.execute("DELETE FROM iceberg_tables")
            database.executemany(
                "INSERT INTO iceberg_tables VALUES (?, 'db', ?, ?, NULL, 'TABLE')",
                [(CATALOG_NAME, name, state.uri) for name, state in states.items()],
            )

    @contextlib.contextmanager
    def refusing(self):
        """SQLite has no permissions to lose, so something is renamed instead."""
        hide, show = next(self._refusals)
        with self._transaction() as database:
            database.execute(f"ALTER TABLE {hide}")
        yield
        with self._transaction() as database:
            database.execute(f"ALTER TABLE {show}")

    @contextlib.contextmanager
    def _transaction(self):
        with contextlib.closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            yield database


class Rest(Catalog):
    """`store` takes the States to wherever the server keeps its tables."""

    def __init__(self, proxy, store):
        super().__init__(proxy)
        self.source = f"rest+http://{HOST}:{proxy.port}"
        self._store, self._states = store, {}

    def list(self, states):
        self._store(states)
        self._states = states

    def answer_stale(self, states, mark):
        changed = [n for n, state in states.items() if self._states.get(n, state) != state]
        if not changed:
            return None
        name = max(changed, key=lambda name: states[name].uuid != self._states[name].uuid)
        uri = states[name].uri
        body = {"metadata-location": uri, "metadata": {"location": uri.partition("/metadata/")[0]}}
        return _answer(self.proxy, lambda request: request.key.endswith(f"/tables/{name}"), body)


class Nessie(Catalog):
    """The default branch cannot be shared, so this is a branch of its own, for --ref."""

    def __init__(self, proxy, branch):
        super().__init__(proxy)
        self.source = nessie.source(proxy.port)
        self.options = ("--ref", branch.name)
        self._branch, self._states = branch, {}

    def list(self, states):
        old, self._states = self._states, states
        names = {state.uuid: name for name, state in states.items()}
        renamed = {n: names[s.uuid] for n, s in old.items() if names.get(s.uuid, n) != n}
        dropped = [name for name, state in old.items() if state.uuid not in names]
        changed = {n: s for n, s in states.items() if old.get(n) != s and n not in renamed.values()}
        if changed or dropped or renamed:
            self._branch.commit(
                {f"db/{name}": _content(state) for name, state in changed.items()},
                drop=[f"db/{name}" for name in dropped],
                rename={f"db/{name}": f"db/{new_name}" for name, new_name in renamed.items()},
            )

    def mark(self):
        return self._branch.head()

    def rewind(self, states, mark):
        self._branch.reset(mark)
        self._states = states

    def answer_stale(self, states, mark):
        body = {"reference": {"type": "BRANCH", "name": self._branch.name, "hash": mark}}
        return _answer(self.proxy, lambda request: request.key.endswith(self._branch.name), body)


def _answer(proxy, when, body):
    contents = json.dumps(body).encode()
    return proxy.add(Fault(when, 2, body=lambda _: contents, status=200, headers={"Etag": None}))


def _content(state):
    ids = {"snapshotId": state.snapshot_id, "schemaId": 0, "specId": 0, "sortOrderId": 0}
    return {"type": "ICEBERG_TABLE", "metadataLocation": state.uri} | ids


@contextlib.contextmanager
def open_catalog(kind, folder, s3, s3_proxy):
    """Nessie and SQLite are real. So is the REST server in the long form."""
    with contextlib.ExitStack() as stack:
        if kind == "folder":
            yield Catalog(s3_proxy)
        elif kind == "sql":
            yield Sql(folder / "catalog.db")
        elif kind == "nessie":
            server = nessie.shared()
            yield Nessie(stack.enter_context(Proxy(server.port)), server.new_ref())
        elif IS_SOAK:
            (folder / "rest").mkdir()
            port, _ = stack.enter_context(rest.rest_server(folder / "rest", s3))
            database = Sql(folder / "rest/catalog.db")
            yield Rest(stack.enter_context(Proxy(port)), database.list)
        else:
            server = stack.enter_context(ScriptedRest())

            def store(states):
                server.tables = {("db", name): state.uri for name, state in states.items()}

            yield Rest(stack.enter_context(Proxy(server.server_port)), store)
