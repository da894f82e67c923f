"""No command waits for a stopped daemon past --timeout, and none gives up on one that works."""

import subprocess

import pytest

from harness import kernel, tables
from harness.namespace import mount_namespace
from harness.traffic import is_data_fetch, is_listing
from harness.waiting import wait_until

TIMEOUT = ("--timeout", "1s")
SILENCE = "has not answered for 1s (see --timeout)"


@pytest.fixture
def mount(floefs, events):
    return floefs.mount(events.uri, "--no-background", "--interval", "1h")


def assert_gave_up(child):
    _, stderr = child.communicate(timeout=20)
    assert child.returncode == 1, (child.args, stderr)
    assert SILENCE in stderr, child.args


def test_every_command_gives_up(floefs, events, mount):
    (daemon,) = floefs.processes()
    (floefs.folder / "link").symlink_to("mnt/data")
    by_source = (events.uri, "--cache", floefs.cache)
    commands = [
        ("status", "--check", mount.path),
        ("status", "--watch", mount.path),
        ("status", "mnt/never/looked/up"),
        ("status", "link"),
        ("wait", mount.path),
        ("unmount", mount.path),
        *((name, mount.path) for name in ("status", "prefetch", "verify", "gc")),
        *((name, *by_source) for name in ("status", "prefetch", "verify", "gc")),
        *((name, mount.path, floefs.folder / "copy") for name in ("push", "plan", "apply")),
        ("push", floefs.cache, floefs.folder / "copy"),
    ]
    with kernel.stopped(daemon):
        for child in [floefs.start(*command, *TIMEOUT) for command in commands]:
            assert_gave_up(child)
        over = floefs.try_mount(events.uri, *TIMEOUT, cache="other")
        assert over.returncode == 1
        assert "already mounted, and its daemon has not answered" in over.stderr
    assert mount.status()["error"] is None


@pytest.mark.parametrize("command", ["prefetch", "push"])
def test_a_daemon_that_stops_in_the_middle_is_given_up(floefs, proxy, mount, command):
    (daemon,) = floefs.processes()
    proxy.stall(when=is_data_fetch)
    target = [floefs.folder / "copy"] if command == "push" else []
    child = floefs.start(command, mount.path, *target, *TIMEOUT)
    wait_until(lambda: proxy.requests(is_data_fetch), "the copy to begin")
    with kernel.stopped(daemon):
        assert_gave_up(child)


def test_a_daemon_that_works_in_silence_is_waited_for(floefs, proxy, mount):
    """A prefetch reports no progress while it looks for commits."""
    floefs.succeed("wait", mount.path)
    proxy.stall(when=is_listing)
    child = floefs.start("prefetch", mount.path, *TIMEOUT)
    with pytest.raises(subprocess.TimeoutExpired):
        child.wait(timeout=2)
    proxy.heal()
    _, stderr = child.communicate(timeout=30)
    assert child.returncode == 0, stderr


def test_a_follower_goes_on_once_the_daemon_does(floefs, warehouse):
    primary = warehouse.write("db/t", tables.events(0))
    followed = floefs.mount(primary.uri, "--interval", "200ms")
    (daemon,) = floefs.processes()
    copy, log = floefs.folder / "copy", floefs.folder / "push.log"
    with log.open("w") as stderr:
        options = ("--follow", "--interval", "200ms", *TIMEOUT)
        child = floefs.start("push", followed.path, copy, *options, stderr=stderr)
    wait_until((copy / "metadata/v1.metadata.json").exists, "the first push")
    with kernel.stopped(daemon):
        wait_until(lambda: SILENCE in log.read_text(), "the follower to notice")
        primary.iceberg.append(tables.events(100))
    wait_until((copy / "metadata/v2.metadata.json").exists, "the second push")
    child.terminate()
    child.wait(timeout=20)


def test_status_of_all_mounts_gives_up(floefs, mount):
    (daemon,) = floefs.processes()
    with mount_namespace(floefs.folder, floefs.env) as namespace, kernel.stopped(daemon):
        assert_gave_up(floefs.start("status", *TIMEOUT, wrapper=namespace.wrapper))


def test_unmount_gives_up_on_a_daemon_that_stops_before_it_has_gone(floefs, mount):
    """A copy of the mount in another namespace keeps the daemon until it is told to end."""
    (daemon,) = floefs.processes()
    with mount_namespace(floefs.folder, floefs.env):
        child = floefs.start("unmount", mount.path, *TIMEOUT)
        wait_until(lambda: not floefs.mounts(), "the mount to go")
        with kernel.stopped(daemon):
            assert_gave_up(child)
