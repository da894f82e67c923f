"""The retention is stored, passes by a clock that does not jump, and waits for the primary."""

import pytest

from harness import audit, versions
from harness.clock import DAY, MINUTE, Clock
from harness.damage import cached_file, flip
from harness.driver import error_line
from harness.waiting import wait_until


@pytest.fixture
def replica(floefs, lake):
    return lake.source, "--cache", floefs.cache


@pytest.fixture
def supersede(floefs, lake):
    """Copies db/a, replaces its rows, and copies it again. Returns the old data file's bytes."""

    def run(*path):
        table = lake.tables.get("a") or lake.create("a")["a"]
        floefs.succeed("prefetch", *path)
        old = table.contents
        lake.change(a=lake.refill(table))
        floefs.succeed("prefetch", *path)
        floefs.wait_for_release()
        return old

    return run


def test_default_is_seven_days(floefs, replica, supersede, report, is_cached):
    clock = Clock(floefs)
    old = supersede(*replica)
    assert report(*replica)["retention_seconds"] == 7 * DAY
    retained = report(*replica)["retained_bytes"]
    clock.advance(7 * DAY - 10 * MINUTE)
    floefs.succeed("gc", *replica)
    assert is_cached(old)
    clock.advance(20 * MINUTE)
    before = sum(map(len, versions.cached_contents(floefs.cache)))
    floefs.succeed("gc", *replica)
    assert not is_cached(old)
    assert before - sum(map(len, versions.cached_contents(floefs.cache))) == retained
    assert report(*replica)["retained_bytes"] == 0


def test_it_changes_only_when_retain_is_given(floefs, lake, replica, supersede, report, is_cached):
    clock = Clock(floefs)
    old = supersede(*replica, "--retain", "30d")
    clock.advance(10 * DAY)
    floefs.succeed("gc", *replica, "--retain", "20d")
    floefs.succeed("status", *replica, "--retain", "1s")
    floefs.succeed("prefetch", *replica, "--retain", "1s", "--dry-run")
    floefs.succeed("push", lake.source, "out", "--cache", floefs.cache, "--retain", "1s")
    mount = floefs.mount(lake.source)
    floefs.succeed("gc", mount.path)
    assert is_cached(old)
    assert "retention: 30d, which holds" in floefs.succeed("status", mount.path).stdout

    assert floefs.succeed("prefetch", mount.path, "--retain", "31d").stderr == ""
    assert "from 31d to 12d" in floefs.succeed("prefetch", mount.path, "--retain", "12d").stderr
    mount.unmount()
    assert "from 12d to 1h30m" in floefs.try_mount(lake.source, "--retain", "90m").stderr
    assert report(mount.path)["retention_seconds"] == 90 * MINUTE


@pytest.mark.parametrize("is_corrected", [False, True])
def test_jump_of_the_wall_clock_does_not_count(
    floefs, follow, lake, replica, supersede, is_cached, is_corrected
):
    clock = Clock(floefs)
    lake.create("a")
    mount = follow(source=lake.source)
    old = supersede(mount.path)
    clock.jump(9 * DAY)
    floefs.succeed("gc", mount.path)
    log = floefs.cache / "floefs.log"
    wait_until(lambda: "has jumped ahead" in log.read_text(), "the daemon to see the jump")
    floefs.kill()
    if is_corrected:
        clock.jump(-9 * DAY)
    floefs.succeed("prefetch", *replica)
    clock.advance(6 * DAY)
    floefs.succeed("gc", *replica)
    assert is_cached(old)
    clock.advance(2 * DAY)
    floefs.succeed("gc", *replica)
    assert not is_cached(old)


def test_clock_that_is_far_behind_at_one_start_ends_no_retention(
    floefs, lake, replica, supersede, is_cached
):
    clock = Clock(floefs)
    lake.create("a")
    floefs.succeed("prefetch", *replica)
    clock.advance(30 * DAY)
    clock.jump(-1000 * DAY)
    old = supersede(*replica)
    clock.jump(1000 * DAY)
    floefs.succeed("gc", *replica)
    assert is_cached(old)


def test_nothing_expires_while_the_primary_fails(
    floefs, follow, lake, replica, supersede, report, is_cached
):
    clock = Clock(floefs)
    lake.create("a")
    mount = follow(source=lake.source)
    old = supersede(mount.path)
    with lake.failing():
        wait_until(lambda: report(mount.path)["error"], "a poll to fail")
        clock.advance(30 * DAY)
        assert "last poll of the primary failed" in floefs.succeed("gc", mount.path).stderr
        mount.unmount()
        assert "last poll of the primary failed" in floefs.succeed("gc", *replica).stderr
        assert "primary: " in error_line(floefs.run("status", *replica, "--check"))
        assert is_cached(old)
        mount = follow(source=lake.source)
    floefs.succeed("wait", mount.path)
    clock.advance(11 * MINUTE)
    wait_until(lambda: floefs.run("wait", mount.path) and not is_cached(old), "collection")


def test_nothing_of_a_failing_table_expires(floefs, lake, replica, supersede, is_cached):
    clock = Clock(floefs)
    old = supersede(*replica)
    lake.tables["a"].metadata_uri += ".gone"
    lake.change()
    assert floefs.run("prefetch", *replica).returncode == 1
    clock.advance(30 * DAY)
    assert floefs.succeed("gc", *replica).stdout.endswith(" 0 versions\n")
    assert is_cached(old)
    assert floefs.succeed("gc", *replica, "--retain", "7d").stdout.endswith(" 1 version\n")


def test_no_drop_expires_while_every_table_fails(floefs, lake, replica, is_cached):
    clock = Clock(floefs)
    dropped = lake.create("a", rows=1)["a"]
    kept = lake.create("b", rows=20_000)["b"]
    floefs.succeed("prefetch", *replica)
    lake.drop("a")
    floefs.succeed("prefetch", *replica)
    kept.metadata_uri += ".gone"
    lake.change()
    assert floefs.run("prefetch", *replica).returncode == 1
    clock.advance(30 * DAY)
    assert "last poll of the primary failed" in floefs.succeed("gc", *replica).stderr
    assert is_cached(dropped.contents)

    lake.change(b=lake.refill(kept))
    floefs.succeed("prefetch", *replica)
    floefs.succeed("gc", *replica)
    assert not is_cached(dropped.contents)


def test_last_whole_version_is_kept_and_fallen_back_on(floefs, lake, replica, supersede):
    clock = Clock(floefs)
    table = lake.create("a")["a"]
    whole = table.ids
    supersede(*replica)
    flip(cached_file(floefs.cache, table.contents))
    table.remove(table.data_uri)
    assert floefs.run("verify", *replica).returncode == 1
    clock.advance(30 * DAY)
    floefs.succeed("gc", *replica)
    assert floefs.status(*replica)["complete_metadata"].endswith("/v1.metadata.json")

    for _ in range(2):
        mount = floefs.mount(lake.source, "--publish", "complete")
        assert floefs.run("prefetch", mount.path).returncode == 1
        assert audit.ids(mount.path / "db/a") == whole
        assert versions.hint(mount.path / "db/a") == 3
        mount.unmount()


def test_retention_starts_again_when_a_table_that_could_not_return_leaves(
    floefs, lake, replica, is_cached
):
    clock = Clock(floefs)
    table = lake.create("a", rows=1)["a"]
    lake.create("b", rows=20_000)
    floefs.succeed("prefetch", *replica)
    lake.drop("a")
    floefs.succeed("prefetch", *replica)
    table.metadata_uri += ".gone"
    lake.change(a=table)
    floefs.run("prefetch", *replica)
    clock.advance(8 * DAY)
    lake.drop("a")
    floefs.succeed("prefetch", *replica)
    floefs.succeed("gc", *replica)
    assert is_cached(table.contents)
    clock.advance(8 * DAY)
    floefs.succeed("gc", *replica)
    assert not is_cached(table.contents)
