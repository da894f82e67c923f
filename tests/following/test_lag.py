"""`status` says where the primary stands, and how long the replica may have been behind it."""

import time

import pytest

from harness import tables
from harness.traffic import is_data_fetch
from harness.waiting import wait_until

ROUNDING_S = 0.01


def wait_for_no_lag(mount):
    wait_until(lambda: mount.status()["lag_seconds"] == 0, "the lag to end")


def assert_lag_runs_from_between(mount, earliest, latest):
    time.sleep(0.5)
    before = time.time()
    lag = mount.status()["lag_seconds"]
    assert before - latest - ROUNDING_S <= lag <= time.time() - earliest + ROUNDING_S


def test_lag_runs_while_a_commit_is_held_back(follow, catch_up, primary, proxy):
    first = primary.snapshot_id
    started = time.time()
    mount = follow("--publish", "complete")
    catch_up(mount)
    stall = proxy.stall(is_data_fetch)
    primary.iceberg.append(tables.events(10, 10))
    wait_until(lambda: stall.hits, "the copy to begin")
    assert_lag_runs_from_between(mount, started, time.time())
    status = mount.status()
    assert status["snapshot_id"] == str(first)
    assert status["primary_snapshot_id"] == str(primary.snapshot_id)

    proxy.heal()
    wait_for_no_lag(mount)
    assert mount.status()["snapshot_id"] == str(primary.snapshot_id)


@pytest.mark.parametrize("silence", ["cut", "stall"])
def test_lag_runs_from_the_last_good_poll_while_the_primary_is_silent(
    follow, catch_up, primary, proxy, silence
):
    mount = follow(source=primary.uri)
    started = time.time()
    catch_up(mount)
    getattr(proxy, silence)()
    silent = time.time()
    assert_lag_runs_from_between(mount, started, silent)
    assert mount.status()["primary_snapshot_id"] == str(primary.snapshot_id)

    mount.unmount()
    mount = follow(source=primary.uri)
    assert_lag_runs_from_between(mount, started, silent)
    proxy.heal()
    wait_for_no_lag(mount)
