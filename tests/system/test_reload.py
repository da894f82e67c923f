"""SIGHUP has a daemon read keys and limits from its config file again."""

import os
import signal
import uuid

import pytest

from harness import handmade, postgres, pushing
from harness.aws_keys import drop_keys, signed_with
from harness.downloads import INSTALL_TIMEOUT_S
from harness.driver import Mount
from harness.pushing import section
from harness.s3 import BUCKET
from harness.scripted import ScriptedRest, refusal
from harness.traffic import is_data_fetch
from harness.waiting import wait_until
from harness.watch import OFTEN, wait_for_error, wait_for_recovery, wait_for_snapshot


def settings_of(keys):
    names = ("s3.access-key-id", "s3.secret-access-key", "s3.session-token")
    values = (keys.key_id, keys.secret, keys.token)
    return {name: value for name, value in zip(names, values, strict=True) if value}


@pytest.fixture
def table(s3):
    return pushing.Table(handmade.Storage(s3), f"s3://{BUCKET}/{uuid.uuid4().hex}").append("a")


@pytest.fixture
def config(floefs):
    """Commands name it by a relative path, though a daemon leaves its folder."""
    drop_keys(floefs)
    path = floefs.folder / "floefs.conf"
    path.touch(mode=0o600)
    return path


def mount_with(floefs, config, *options):
    path = floefs.mountpoint()
    floefs.succeed("mount", path, "--config", config.name, "--cache", floefs.cache, *options)
    return Mount(floefs, path, None, "cache")


def hang_up(floefs, log=None):
    """Returns what the only daemon logs in answer."""
    log = log or floefs.cache / "floefs.log"
    start = len(log.read_text())
    (pid,) = floefs.processes()
    os.kill(pid, signal.SIGHUP)
    wait_until(lambda: "SIGHUP" in log.read_text()[start:], "an answer to SIGHUP")
    return log.read_text()[start:]


def test_mount_takes_new_keys_for_its_store_and_catalog(floefs, minio, proxy, table, config):
    old, new = minio.temporary_credentials(), minio.temporary_credentials()
    with ScriptedRest() as rest:
        rest.tables["db", "t"] = table.publish()
        config.write_text(section("source", rest.source, settings_of(old) | {"token": "hush-1"}))
        mount = mount_with(floefs, config, "--no-background", *OFTEN)
        floefs.succeed("wait", mount.path)
        proxy.fail(403, "InvalidAccessKeyId", signed_with(old))
        rest.override(refusal(401), lambda call: call.headers["authorization"] != "Bearer hush-2")
        wait_for_error(mount, "db/t", "denies access")

        config.write_text(section("source", rest.source, settings_of(new) | {"token": "hush-2"}))
        assert "new keys for the source" in hang_up(floefs)
        wait_for_recovery(mount, "db/t")
        mount.prefetch()
    assert proxy.requests(is_data_fetch)
    log = (floefs.cache / "floefs.log").read_text()
    assert not [secret for secret in ("hush", new.secret, new.token) if secret in log]


def test_mount_takes_new_limits(floefs, s3, medium, config):
    source = section("source", medium.uri, settings_of(s3.credentials))
    config.write_text(f"bwlimit = 1\ncache-size = 1G\n{source}")
    mount = mount_with(floefs, config, "--guess-version")
    config.write_text(f"bwlimit = 1\ncache-size = 1M\ninterval = 1h\n{source}")
    said = hang_up(floefs)
    assert "--cache-size 1.0 MB" in said
    assert "a change of interval needs a restart" in said
    assert "--cache-size" in floefs.run("prefetch", mount.path, "--bwlimit", "1G").stderr
    assert not mount.status()["offline_ready"]

    config.write_text(f"log-level = error\n{source}")
    assert "no --bwlimit, no --cache-size, --log-level error" in hang_up(floefs)
    mount.prefetch()


def test_faulty_file_changes_nothing(floefs, s3, table, config):
    keys = settings_of(s3.credentials)
    wrong = keys | {"s3.secret-access-key": "hush"}
    config.write_text(section("source", table.uri, keys))
    mount = mount_with(floefs, config, *OFTEN)
    files = [
        ("bwlimit = soon\n" + section("source", table.uri, wrong), "nothing has changed"),
        (section("source", table.uri, {"s3.access-key-id": "half"}), "nothing has changed"),
        ("", "nothing has changed"),
        (section("source", f"{table.uri}-other", wrong), "keeps its keys"),
        (section("source", table.uri, wrong | {"s3.region": "eu-west-1"}), "keeps its keys"),
    ]
    for text, words in files:
        config.write_text(text)
        said = hang_up(floefs)
        assert words in said
        assert "hush" not in said
    config.unlink()
    assert "nothing has changed" in hang_up(floefs)
    table.append("b")
    wait_for_snapshot(mount.path, table.metadata["current-snapshot-id"])


def test_mount_without_a_file_goes_on(floefs, table):
    mount = floefs.mount(table.uri)
    assert "no --config file" in hang_up(floefs)
    mount.prefetch()


def test_follower_takes_new_keys_and_a_new_rate(floefs, minio, proxy, table, config):
    old, new = minio.temporary_credentials(), minio.temporary_credentials()
    target, log = f"s3://{BUCKET}/{uuid.uuid4().hex}", floefs.folder / "push.log"

    def write(keys, top=""):
        sections = {"source": table.uri, "target far": target}
        config.write_text(top + "".join(section(*s, settings_of(keys)) for s in sections.items()))

    def wait_for_version(number):
        uri = f"{target}/{pushing.version_name(number)}"
        wait_until(lambda: uri in minio.sizes(target), uri)

    write(old, "bwlimit = 10M\n")
    with log.open("w") as stderr:
        child = floefs.start("push", "--config", config, "--follow", *OFTEN, stderr=stderr)
    wait_for_version(1)
    write(new)
    said = hang_up(floefs, log)
    assert f"new keys for the source, new keys for {target}, no --bwlimit" in said
    proxy.fail(403, "InvalidAccessKeyId", signed_with(old))
    table.append("b")
    wait_for_version(2)
    child.terminate()
    assert child.wait(30) == 0


def test_single_push_still_ends_on_a_hang_up(floefs, proxy, table):
    stall = proxy.stall(is_data_fetch)
    child = floefs.start("push", table.uri, floefs.folder / "target")
    wait_until(lambda: stall.hits, "a request")
    child.send_signal(signal.SIGHUP)
    assert "interrupted" in child.communicate(timeout=30)[1]
    assert child.returncode == 1


@pytest.mark.timeout(INSTALL_TIMEOUT_S)
def test_mount_takes_a_new_password_for_postgres(floefs, s3, config):
    with postgres.Postgres() as server:
        columns = ("catalog_name", "table_namespace", "table_name", "metadata_location")
        layout = ", ".join(f"{column} text" for column in columns)
        server.execute(postgres.DATABASE, f"CREATE TABLE iceberg_tables ({layout})")
        layout = "catalog_name text, namespace text, property_key text, property_value text"
        server.execute(postgres.DATABASE, f"CREATE TABLE iceberg_namespace_properties ({layout})")
        table = pushing.Table(handmade.Storage(s3), str(floefs.folder / "primary")).append("a")
        row = f"'lake', 'db', 't', '{table.publish()}'"
        server.execute(postgres.DATABASE, f"INSERT INTO iceberg_tables VALUES ({row})")
        config.write_text(f"source = {server.uri(postgres.DATABASE)}\n")
        mount = mount_with(floefs, config, *OFTEN)
        floefs.succeed("wait", mount.path)

        reader = postgres.READER
        server.execute("postgres", f"ALTER USER {reader} PASSWORD 'hush-2'")
        sessions = f"FROM pg_stat_activity WHERE usename = '{reader}'"
        server.execute("postgres", f"SELECT pg_terminate_backend(pid) {sessions}")
        wait_for_error(mount, "db/t", "password")
        config.write_text(f"source = {server.uri(postgres.DATABASE, password='hush-2')}\n")
        assert "new keys for the source" in hang_up(floefs)
        wait_for_recovery(mount, "db/t")
    assert "hush" not in (floefs.cache / "floefs.log").read_text()


def test_follower_takes_a_new_token_for_gcs(floefs, config):
    """The server only refuses, so the follower's requests are all that there is to see."""
    log = floefs.folder / "push.log"
    with ScriptedRest() as server:
        server.override(refusal(503))

        def write(token):
            settings = {"gcs.service.host": server.url, "gcs.oauth2.token": token}
            config.write_text(section("source", "gs://lake/t", settings))

        def wait_for_token(token):
            def bears_it(call):
                return call.headers["authorization"] == f"Bearer {token}"

            wait_until(lambda: server.calls(bears_it), token)

        write("hush-1")
        target = floefs.folder / "target"
        with log.open("w") as stderr:
            arguments = ("gs://lake/t", target, "--config", config, "--follow", "--timeout", "1s")
            child = floefs.start("push", *arguments, *OFTEN, stderr=stderr)
        wait_for_token("hush-1")
        write("hush-2")
        hang_up(floefs, log)
        wait_for_token("hush-2")
        child.terminate()
        assert child.wait(30) == 0
