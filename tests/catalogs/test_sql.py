"""The SQL catalog as PyIceberg and Spark write it, in SQLite and in PostgreSQL."""

import contextlib
import os
import socket
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from harness import spark, tables
from harness.downloads import INSTALL_TIMEOUT_S
from harness.driver import error_line
from harness.engines import read_rows
from harness.loopback import HOST, refusing_port
from harness.postgres import OWNER, PASSWORD, READER, Postgres
from harness.proxy import hang_up, splice
from harness.waiting import wait_until
from harness.watch import (
    OFTEN,
    snapshot_of,
    wait_for_error,
    wait_for_names,
    wait_for_recovery,
    wait_for_snapshot,
)

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)
# In every spelling of PASSWORD, and of the wrong ones.
SECRET = "hush"


@dataclass
class Database:
    name: str
    source: str
    connect: Callable
    lock: str  # A statement that keeps readers out until its connection closes.

    def execute(self, statement):
        with contextlib.closing(self.connect()) as connection:
            connection.cursor().execute(statement)

    @contextlib.contextmanager
    def locked(self):
        with contextlib.closing(self.connect()) as connection:
            connection.cursor().execute(self.lock)
            yield


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        yield server


@pytest.fixture
def sqlite(warehouse):
    """The database of `warehouse`."""
    source = warehouse.catalog.properties["uri"]
    path = source.removeprefix("sqlite:///")
    return Database(
        path, source, lambda: sqlite3.connect(path, isolation_level=None), "BEGIN EXCLUSIVE"
    )


@pytest.fixture
def postgres(server, warehouse):
    """A database to which `warehouse` now commits."""
    name = server.empty_database()
    uri = server.uri(name, OWNER).replace("postgresql", "postgresql+psycopg2", 1)
    settings = warehouse.catalog.properties | {"uri": uri, "pool_pre_ping": "true"}
    warehouse.catalog = SqlCatalog("primary", **settings)
    yield Database(
        name, server.uri(name), lambda: server.connect(name), "BEGIN; LOCK iceberg_tables"
    )
    warehouse.catalog.engine.dispose()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)


def register(warehouse, primary, *identifier, catalog=None):
    catalog = catalog or warehouse.catalog
    catalog.create_namespace_if_not_exists(identifier[:-1])
    catalog.register_table(identifier, primary.iceberg.metadata_location)


def refusal(floefs, source, *options):
    return error_line(floefs.try_mount(source, *options))


def test_commits_new_tables_renames_and_drops_are_followed(floefs, database, warehouse, events):
    primary = warehouse.write("db/events", tables.events(0))
    mount = floefs.mount(database.source, *OFTEN)
    assert snapshot_of(mount.path / "db/events") == primary.snapshot_id

    primary.iceberg.append(tables.events(100))
    register(warehouse, events, "other", "new")
    wait_for_snapshot(mount.path / "db/events", primary.snapshot_id)
    wait_for_snapshot(mount.path / "other/new", events.snapshot_id)

    warehouse.catalog.rename_table("db.events", "db.renamed")
    wait_for_names(mount.path / "db", "renamed")
    assert read_rows(mount.path / "db/renamed") == primary.rows()

    warehouse.catalog.drop_table("other.new")
    wait_until(lambda: list(mount.tables()) == ["db/renamed"], "the drop")
    assert snapshot_of(mount.path / "other/new") == events.snapshot_id


def test_namespaces_nest_and_awkward_names_stay_in_the_tree(floefs, database, warehouse, events):
    register(warehouse, events, "a", "b", "c", "t")
    for name in ("x/y", "..", "v1.2", "żółw ü"):
        register(warehouse, events, "a", name)
    mount = floefs.mount(database.source, "--no-background")
    names = ["a/b/c/t", "a/v1.2", "a/~..", "a/~x~2Fy", "a/żółw ü"]
    assert [snapshot_of(mount.path / name) for name in names] == [events.snapshot_id] * 5
    assert sorted(mount.tables()) == names


def test_views_are_left_out_and_the_older_schema_works(floefs, database, warehouse, events):
    register(warehouse, events, "db", "t")
    # Whether PyIceberg has made this column depends on its version.
    database.execute(
        "CREATE TABLE older AS SELECT catalog_name, table_namespace, table_name, metadata_location"
        " FROM iceberg_tables"
    )
    database.execute("DROP TABLE iceberg_tables")
    database.execute("ALTER TABLE older RENAME TO iceberg_tables")
    mount = floefs.mount(database.source, "--no-background", *OFTEN)
    assert os.listdir(mount.path / "db") == ["t"]

    location = events.iceberg.metadata_location
    database.execute("ALTER TABLE iceberg_tables ADD COLUMN iceberg_type VARCHAR(5)")
    database.execute(
        f"INSERT INTO iceberg_tables VALUES ('primary', 'db', 'view', '{location}', 'VIEW'),"
        f" ('primary', 'db', 'typed', '{location}', 'TABLE')"
    )
    wait_for_names(mount.path / "db", "t", "typed")


def test_jdbc_catalog_is_served_without_its_views(floefs, tmp_path):
    session, catalog = spark.shared(), f"c{uuid.uuid4().hex}"
    properties = {"type": "jdbc", "uri": f"jdbc:sqlite:{tmp_path}/jdbc.db"}
    session.add_catalog(
        catalog, properties | {"warehouse": tmp_path / "primary", "jdbc.schema-version": "V1"}
    )
    session.sql(f"CREATE NAMESPACE {catalog}.a.b")
    session.sql(f"CREATE TABLE {catalog}.a.b.t USING iceberg AS SELECT 7 AS id")
    session.sql(f"CREATE VIEW {catalog}.a.b.v AS SELECT 8 AS id")
    mount = floefs.mount(f"sqlite:///{tmp_path}/jdbc.db")
    assert list(mount.tables()) == ["a/b/t"]
    assert read_rows(mount.path / "a/b/t") == [{"id": 7}]


def test_one_of_several_catalogs_must_be_named(floefs, database, warehouse, events):
    register(warehouse, events, "db", "first")
    second = SqlCatalog("second", **warehouse.catalog.properties)
    register(warehouse, events, "db", "second", catalog=second)
    second.engine.dispose()

    assert "catalog-name= one of: primary, second" in refusal(floefs, database.source)
    line = refusal(floefs, database.source, "--set", "catalog-name=third")
    assert "no catalog named third" in line
    assert "primary, second" in line
    mount = floefs.mount(database.source, "--set", "catalog-name=second", "--no-background")
    assert os.listdir(mount.path / "db") == ["second"]


def test_neither_a_second_catalog_nor_the_loss_of_ours_drops_tables(floefs, sqlite, warehouse):
    primary = warehouse.write("db/events", tables.events(0))
    mount = floefs.mount(sqlite.source, *OFTEN)
    SqlCatalog("second", **warehouse.catalog.properties).create_namespace("db")
    primary.iceberg.append(tables.events(100))
    wait_for_snapshot(mount.path / "db/events", primary.snapshot_id)

    sqlite.execute("DELETE FROM iceberg_namespace_properties")
    sqlite.execute("DELETE FROM iceberg_tables")
    wait_for_error(mount, "db/events", "no catalog named primary")
    assert os.listdir(mount.path / "db") == ["events"]


def test_table_without_a_location_fails_alone(floefs, sqlite, warehouse, events):
    for name in ("good", "bad"):
        register(warehouse, events, "db", name)
    sqlite.execute("UPDATE iceberg_tables SET metadata_location = NULL WHERE table_name = 'bad'")
    mount = floefs.mount(sqlite.source, "--no-background")
    assert snapshot_of(mount.path / "db/good") == events.snapshot_id
    assert "no metadata_location" in mount.tables()["db/bad"]["error"]


def test_short_lock_is_waited_out(floefs, database, warehouse, events):
    register(warehouse, events, "db", "t")
    with database.locked():
        child = floefs.start("mount", database.source, floefs.mountpoint(), "--no-background")
        time.sleep(0.4)
        assert child.poll() is None
    assert child.wait(20) == 0
    assert os.listdir(floefs.mountpoint() / "db") == ["t"]


def test_long_lock_times_out_while_the_tables_stay(mount_impatiently, database, warehouse, events):
    register(warehouse, events, "db", "t")
    mount = mount_impatiently(database.source, timeout="700ms")
    with database.locked():
        wait_for_error(mount, "db/t", "timeout")
        assert snapshot_of(mount.path / "db/t") == events.snapshot_id
    wait_for_recovery(mount, "db/t")


def test_unmount_does_not_wait_for_a_lock(floefs, database, warehouse, events):
    register(warehouse, events, "db", "t")
    mount = floefs.mount(database.source, "--no-background", "--timeout", "1h", *OFTEN)
    with database.locked():
        time.sleep(0.3)
        mount.unmount()


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_sqlite_file_is_never_changed(floefs, sqlite, warehouse, events, mode):
    register(warehouse, events, "db", "t")
    warehouse.catalog.engine.dispose()
    sqlite.execute(f"PRAGMA journal_mode = {mode}")
    path = floefs.folder / sqlite.name
    before = path.read_bytes(), path.stat().st_mtime_ns
    floefs.succeed("prefetch", sqlite.source, "--cache", floefs.cache)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


def test_bad_sqlite_files_are_refused_and_none_is_created(floefs, tmp_path):
    (tmp_path / "text").write_text("no database " * 100)
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    for name, words in {
        "absent": "No such file",
        "text": "is not an Iceberg catalog",
        "empty": "no such table: iceberg_",
        "pipe": "is not a file",
    }.items():
        line = error_line(floefs.try_mount(f"sqlite:///{tmp_path / name}", cache=f"cache-{name}"))
        assert f"{tmp_path / name}" in line
        assert words in line
    assert not (tmp_path / "absent").exists()


def test_sqlite_file_that_goes_away_drops_nothing(floefs, sqlite, warehouse, events):
    register(warehouse, events, "db", "t")
    mount = floefs.mount(sqlite.source, "--no-background", *OFTEN)
    os.rename(sqlite.name, f"{sqlite.name}.away")
    wait_for_error(mount, "db/t", "No such file")
    assert snapshot_of(mount.path / "db/t") == events.snapshot_id
    os.rename(f"{sqlite.name}.away", sqlite.name)
    wait_for_recovery(mount, "db/t")


def test_postgres_restart_is_survived_and_the_password_shows_nowhere(
    floefs, server, postgres, warehouse
):
    primary = warehouse.write("db/events", tables.events(0))
    mount = floefs.mount(postgres.source, *OFTEN)
    mount.prefetch()
    server.stop()
    try:
        wait_for_error(mount, "db/events", "Connection refused")
        assert read_rows(mount.path / "db/events") == primary.rows()
        assert SECRET not in floefs.succeed("status", mount.path, "--json").stdout
    finally:
        server.start()
    primary.iceberg.append(tables.events(100))
    wait_for_snapshot(mount.path / "db/events", primary.snapshot_id)
    mount.unmount()
    files = [path for path in floefs.cache.rglob("*") if path.is_file()]
    assert any(path.name == "floefs.log" for path in files)
    for path in files:
        with path.open("rb") as stream:
            assert SECRET.encode() not in stream.read(2**22), path


def test_postgres_connection_lost_between_polls_is_no_error(floefs, server, postgres, warehouse):
    primary = warehouse.write("db/events", tables.events(0))
    mount = floefs.mount(postgres.source, "--interval", "500ms")
    wait_for_snapshot(mount.path / "db/events", primary.snapshot_id)
    log = (floefs.cache / "floefs.log").read_text()
    ours = f"application_name = 'floefs' AND datname = '{postgres.name}'"
    ending = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}"
    assert server.execute("postgres", ending) == [(True,)]
    primary.iceberg.append(tables.events(100))
    wait_for_snapshot(mount.path / "db/events", primary.snapshot_id)
    assert (floefs.cache / "floefs.log").read_text() == log


@pytest.mark.parametrize("way", ["variables", "pgpass"])
def test_postgres_login_may_come_from_libpq(floefs, server, postgres, warehouse, events, way):
    register(warehouse, events, "db", "t")
    source = server.uri(postgres.name, password=None)
    if way == "variables":
        source = f"postgresql:///{postgres.name}"
        floefs.env |= {"PGHOST": HOST, "PGPORT": str(server.port)}
        floefs.env |= {"PGUSER": READER, "PGPASSWORD": PASSWORD}
    else:
        pgpass = floefs.folder / "home/.pgpass"
        pgpass.touch(0o600)
        pgpass.write_text(f"{HOST}:{server.port}:*:{READER}:{PASSWORD}\n")
    assert os.listdir(floefs.mount(source, "--no-background").path / "db") == ["t"]


def test_unreachable_postgres_host_is_passed_over(floefs, postgres, warehouse, events):
    register(warehouse, events, "db", "t")
    # With its queue full, a listener drops new connections' packets as a dead host does.
    with (
        socket.create_server((HOST, 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        source = postgres.source.replace("@", f"@{HOST}:{full.getsockname()[1]},")
        # A third of it goes on the dead host.
        mount = floefs.mount(source, "--no-background", "--timeout", "9s")
    assert os.listdir(mount.path / "db") == ["t"]


def test_follower_outlives_a_first_connection_that_breaks(floefs, server, postgres, warehouse):
    """The server is ready all along, and still that is no refusal of the login."""
    warehouse.write("db/events", tables.events(0))

    def carry(near):
        far = socket.create_connection((HOST, server.port))
        with contextlib.suppress(OSError), near, far:
            splice(near, far)

    def accept():
        with contextlib.suppress(OSError):
            listener.accept()[0].close()
            while True:
                threading.Thread(target=carry, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        source = postgres.source.replace(f":{server.port}/", f":{listener.getsockname()[1]}/")
        target = floefs.folder / "target"
        child = floefs.start("push", source, target, "--follow", "--interval", "100ms")
        hint = target / "db/events/metadata/version-hint.text"
        wait_until(lambda: hint.exists() or child.poll() is not None, "the first push")
        hang_up(listener)
    assert child.poll() is None, child.stderr.read()
    child.terminate()
    child.communicate(timeout=30)


def test_bad_postgres_sources_are_refused_without_the_password(floefs, server):
    place = f"{HOST}:{server.port}/postgres"
    with refusing_port() as closed, socket.create_server((HOST, 0)) as silent:
        cases = {
            server.uri("postgres", password="hush-wrong"): "password authentication failed",
            server.uri("absent"): 'database "absent" does not exist',
            server.uri("postgres"): "no Iceberg catalog",
            f"postgresql://{READER}:hush@{HOST}:{closed}/db": "Connection refused",
            f"postgresql://{READER}:hush@{HOST}:{silent.getsockname()[1]}/db": "--timeout",
            f"postgresql://{READER}:hush%zz@{place}": "%25",
            f"postgresql://{READER}:hush@hush@{place}": "%40",
            f"postgresql://{READER}:hush/hush@{place}": "%2F",
            f"postgresql://{READER}:hush?hush@{place}": "password authentication failed",
            f"postgresql://{READER}@{place}?password=hush&colour=red": "libpq's keys",
        }
        for index, (source, words) in enumerate(cases.items()):
            options = ("--timeout", "1s") if words == "--timeout" else ()
            line = error_line(floefs.try_mount(source, *options, cache=f"cache{index}"))
            assert words in line
            assert SECRET not in line


def test_database_emptied_between_mounts_drops_nothing(floefs, sqlite, warehouse):
    primary = warehouse.write("db/events", tables.events(0))
    floefs.succeed("prefetch", sqlite.source, "--cache", floefs.cache)
    sqlite.execute("DELETE FROM iceberg_tables")
    sqlite.execute("DELETE FROM iceberg_namespace_properties")

    mount = floefs.mount(sqlite.source, *OFTEN)
    wait_for_error(mount, "db/events", "no longer holds any catalog")
    assert snapshot_of(mount.path / "db/events") == primary.snapshot_id
