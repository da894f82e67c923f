"""Waits for a mount's whole set of tables, and for the polls that a scripted catalog sees."""

from harness.waiting import wait_until


def snapshots(mount):
    """The snapshot id of each table that `status` lists, or None if it has none yet."""
    ids = {name: table["snapshot_id"] for name, table in mount.tables().items()}
    return {name: text and int(text) for name, text in ids.items()}


def wait_for_snapshots(mount, expected):
    """Until the mount has these tables and no others."""
    try:
        wait_until(lambda: snapshots(mount) == expected, f"the tables {expected}", timeout_s=15)
    except TimeoutError as error:
        raise AssertionError(f"{error}; the mount has {mount.tables()}") from None


def wait_for_calls(server, when, count):
    """Until `server` has had `count` more such calls."""
    goal = len(server.calls(when)) + count
    wait_until(lambda: len(server.calls(when)) >= goal, "more calls", timeout_s=15)
