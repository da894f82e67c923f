"""`status --watch` on a real terminal and off one, and `status --check`."""

import contextlib
import json
import os
import re
import signal
import uuid

import pytest

from harness import handmade, kernel
from harness.driver import error_line
from harness.namespace import mount_namespace
from harness.s3 import BUCKET
from harness.terminal import COLOUR, Terminal, columns_of
from harness.traffic import is_data_fetch
from harness.waiting import wait_until

WATCH = ("status", "--watch", "--interval", "200ms")
LONG_NAME = "とても長い名前のテーブル" * 3


@pytest.fixture(scope="module")
def lake(s3):
    """Twelve tables, of which "z-lost" lacks its data file."""
    uri = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    for name in (*(f"t{n}" for n in range(10)), f"a{LONG_NAME}", "z-lost"):
        table = handmade.Table(handmade.Storage(s3), f"{uri}/{name}")
        table.commit(table.data("data/a.parquet", [1]))
    table.remove("data/a.parquet")
    return uri


@pytest.fixture
def mount(floefs, events):
    """No poll is ever overdue, so its lag stays 0."""
    mount = floefs.mount(events.uri, "--interval", "1h")
    mount.wait_until_offline_ready()
    return mount


def mentions(pattern):
    return lambda lines: any(re.search(pattern, line) for line in lines)


def test_watch_shows_a_copy_from_its_rate_to_its_end(floefs, medium):
    mount = floefs.mount(medium.uri, "--bwlimit", "200k")
    with Terminal(floefs, *WATCH, mount.path) as terminal:
        modes = terminal.modes()
        heading, _ = terminal.picture(
            mentions(r"^medium +\[#*-+\] +\d+% +3\.2 MB +[\d.]+ [kM]B/s +\d+[sm] +0s$")
        )
        assert heading.split() == ["TABLE", "LOCAL", "SIZE", "RATE", "LEFT", "LAG"]
        mount.floefs.succeed("prefetch", mount.path, "--bwlimit", "1G")
        terminal.picture(mentions(r"^medium +\[#{20}\] +100% +3\.2 MB +- +ready +0s$"))
        assert "\x1b[32m100%" in terminal.shown

        terminal.press_ctrl_c()
        assert terminal.process.wait(timeout=10) == -signal.SIGINT
        assert terminal.modes() == modes
        assert "\x1b[?" not in terminal.read_to_end()


def test_watch_fits_any_terminal_and_keeps_what_fails_in_view(floefs, lake):
    mount = floefs.mount(lake)
    wait_until(lambda: sum(t["offline_ready"] for t in mount.tables().values()) == 11, "copies")
    wait_until(lambda: mount.tables()["z-lost"]["error"], "the error")
    for rows, columns in ((40, 200), (24, 80), (8, 50), (8, 30), (5, 12), (5, 3)):
        with Terminal(floefs, *WATCH, mount.path, rows=rows, columns=columns) as screen:
            lines = screen.picture()
        assert len(lines) < rows
        assert max(map(columns_of, lines)) < columns, lines
        if columns >= 30:
            assert mentions(r"^z-lost .*\d%")(lines)
            assert lines[-1].startswith("z-lost: ")
            assert len(lines) == 14 if rows > 8 else lines[-2] == "and 8 more, of which 8 ready"
        assert mentions(LONG_NAME)(lines) == (columns == 200)

    with Terminal(floefs, *WATCH, mount.path, rows=40) as terminal:
        terminal.picture()
        terminal.resize(8, 30)
        terminal.picture(lambda lines: len(lines) < 8 and max(map(columns_of, lines)) < 30)


def daemon_of(floefs):
    """A watch and its short-lived children are floefs processes too."""
    for pid in floefs.processes():
        with contextlib.suppress(OSError):
            if "/dev/fuse" in kernel.open_paths(pid):
                return pid
    raise AssertionError("no daemon runs")


def test_watch_outlives_the_daemon_and_ctrl_c_ends_it_while_one_hangs(floefs, mount, events):
    with Terminal(floefs, *WATCH, mount.path, columns=300) as terminal:
        terminal.picture(mentions("100%"))
        daemon = daemon_of(floefs)
        os.kill(daemon, signal.SIGKILL)
        terminal.picture(mentions("has died"))
        floefs.mount(events.uri)
        terminal.picture(mentions("100%"))

        daemon = daemon_of(floefs)
        with kernel.stopped(daemon):
            line = error_line(floefs.run("status", "--check", mount.path, "--timeout", "1s"))
            assert "has not answered for 1s" in line
            terminal.press_ctrl_c()
            assert terminal.process.wait(timeout=10) == -signal.SIGINT


def test_no_color_and_a_dumb_terminal_are_honoured(floefs, mount):
    floefs.env["NO_COLOR"] = "1"
    with Terminal(floefs, *WATCH, mount.path) as terminal:
        terminal.picture(mentions(r"\[#+\]"))
        assert not COLOUR.search(terminal.shown)

    del floefs.env["NO_COLOR"]
    floefs.env["TERM"] = "dumb"
    with Terminal(floefs, *WATCH, mount.path) as terminal:
        assert terminal.read_until(lambda: "ready" in terminal.shown)
        assert not re.search(r"[\x1b#]", terminal.shown)
    with Terminal(floefs, "prefetch", mount.path) as terminal:
        assert re.fullmatch(r"[^\x1b#\r]* is ready offline[^\x1b#\r]*\r\n", terminal.read_to_end())


def test_watch_into_a_pipe_is_plain_and_ends_with_its_reader(floefs, mount):
    watch = floefs.start("status", "--watch", mount.path)
    assert watch.stdout.readline().split() == ["TABLE", "LOCAL", "SIZE", "RATE", "LEFT", "LAG"]
    assert re.fullmatch(r"events +100% +[\d.]+ kB +- +ready +0s\n", watch.stdout.readline())
    watch.stdout.close()
    assert watch.wait(timeout=10) == 0


def test_watch_of_a_source_leaves_its_cache_free_and_sees_it_age(floefs, events):
    source = (events.uri, "--cache", floefs.cache)
    floefs.succeed("prefetch", *source)
    watch = floefs.start(*WATCH, "--json", *source)
    first = json.loads(watch.stdout.readline())["tables"][0]
    touched_ns = floefs.cache.stat().st_mtime_ns
    second = json.loads(watch.stdout.readline())["tables"][0]
    watch.terminate()
    assert second["offline_ready"]
    assert second["lag_seconds"] >= first["lag_seconds"] + 0.15
    # An owner makes its socket there.
    assert floefs.cache.stat().st_mtime_ns == touched_ns


def test_watch_refuses_what_it_cannot_do(floefs, tmp_path):
    assert "nowhere" in error_line(floefs.run("status", "--watch", tmp_path / "nowhere"))
    assert "--check" in error_line(
        floefs.run("status", "--watch", "--check", tmp_path), exit_code=2
    )


def test_check_follows_the_primary_down_and_up(floefs, proxy, mount):
    def check():
        return floefs.run("status", "--check", "--max-lag", "500ms", mount.path)

    mount.remount("--interval", "200ms", "--timeout", "300ms")
    wait_until(lambda: check().stdout == "ok: 1 table, no error, lag 0s\n", "a good check")
    proxy.cut()
    wait_until(lambda: re.search(r"events: its lag .* over --max-lag", check().stderr), "a lag")
    wait_until(lambda: mount.status()["error"], "a poll to fail")
    failed = floefs.run("status", "--check", "--json", mount.path)
    assert failed.returncode == 1
    assert failed.stderr == f"floefs: primary: {json.loads(failed.stdout)['error']}\n"
    proxy.heal()
    wait_until(lambda: check().returncode == 0, "a good check again")


def test_check_holds_a_replica_with_no_daemon_to_its_last_poll(floefs, events):
    source = (events.uri, "--cache", floefs.cache)
    floefs.succeed("prefetch", *source)
    floefs.succeed("status", "--check", "--max-lag", "1h", *source)
    assert "--max-lag" in error_line(floefs.run("status", "--check", "--max-lag", "1ms", *source))


def test_check_names_the_table_that_fails(floefs, proxy, events):
    proxy.fail(403, "AccessDenied", is_data_fetch)
    mount = floefs.mount(events.uri)
    wait_until(lambda: mount.status()["error"], "the error")
    assert re.match(
        "floefs: events: .*denied", error_line(floefs.run("status", "--check", mount.path))
    )


def test_check_fails_while_the_lag_is_unknown(floefs, proxy, lake):
    proxy.fail(403, "AccessDenied", lambda request: "/t3/" in request.query.get("prefix", ""))
    mount = floefs.mount(lake, "--no-background")
    result = floefs.run("status", "--check", mount.path / "t0")
    assert result.returncode == 1
    assert "t0: its lag is unknown" in result.stderr


def test_check_fails_for_a_daemon_that_has_died_or_gone(floefs, mount):
    os.kill(*floefs.processes(), signal.SIGKILL)
    floefs.wait_for_exit()
    assert "has died" in error_line(floefs.run("status", "--check", mount.path))
    floefs.kill()
    assert "not in a floefs mount" in error_line(floefs.run("status", "--check", mount.path))


def test_with_no_path_every_mount_counts(floefs, events):
    with mount_namespace(floefs.folder, floefs.env) as namespace:

        def run(*arguments):
            return floefs.run(*arguments, wrapper=namespace.wrapper)

        assert "nothing is mounted" in error_line(run("status", "--check"))
        paths = [floefs.mountpoint(name) for name in ("one", "two")]
        for path in paths:
            run("mount", events.uri, path, "--cache", f"{path}-cache").check_returncode()
        assert run("status", "--check").stdout.startswith("ok: 2 tables")
        assert all(f"{events.uri} on {path}\n" in run("status").stdout for path in paths)
        tables = json.loads(run("status", "--json").stdout)["tables"]
        assert sorted(table["mountpoint"] for table in tables) == list(map(str, paths))

        watch = floefs.start(*WATCH, wrapper=namespace.wrapper)
        _, *names = (watch.stdout.readline().split()[0] for _ in range(3))
        watch.terminate()
        assert sorted(names) == [f"{path}:events" for path in paths]
