"""`status` says what is local, for people and as JSON."""

from harness.driver import error_line
from harness.waiting import wait_until

FIELDS = {
    "name",
    "snapshot_id",
    "version",
    "files_total",
    "files_local",
    "bytes_total",
    "bytes_local",
    "offline_ready",
    "complete_metadata",
    "lag_seconds",
    "error",
}


def test_json_describes_the_table(floefs, events):
    status = floefs.mount(events.uri, "--no-background").status()
    assert status.keys() >= FIELDS
    assert status["name"] == "events"
    assert status["snapshot_id"] == str(events.snapshot_id)
    assert status["version"] == 1
    assert status["offline_ready"] is False
    assert status["error"] is None


def test_totals_count_data_and_metadata(floefs, s3, events):
    sizes = s3.sizes(events.uri)
    reachable = {uri: size for uri, size in sizes.items() if not uri.endswith(".metadata.json")}
    mount = floefs.mount(events.uri)
    mount.prefetch()

    status = mount.status()
    assert len(reachable) <= status["files_total"] <= len(sizes)
    assert sum(reachable.values()) <= status["bytes_total"] <= sum(sizes.values())


def test_table_for_people_shows_name_and_percentage(floefs, events):
    mount = floefs.mount(events.uri)
    mount.prefetch()
    lines = floefs.succeed("status", mount.path).stdout.splitlines()
    assert any("events" in line and "100%" in line for line in lines)


def test_source_is_reported_with_no_mount_and_no_primary(floefs, proxy, events):
    floefs.succeed("prefetch", events.uri, "--cache", floefs.cache)
    proxy.cut()
    status = floefs.status(events.uri, "--cache", floefs.cache)
    assert status["snapshot_id"] == str(events.snapshot_id)
    assert status["offline_ready"] is True


def test_file_that_cannot_be_copied_shows_as_the_tables_error(floefs, proxy, events):
    denied = events.data_files()[0]
    proxy.fail(403, "AccessDenied", lambda request: request.uri == denied)
    mount = floefs.mount(events.uri)
    error = wait_until(lambda: mount.status()["error"], "an error in the status")
    assert denied.rpartition("/")[2] in error
    assert not mount.status()["offline_ready"]


def test_status_of_a_plain_folder_fails(floefs, tmp_path):
    (tmp_path / "plain").mkdir()
    assert "plain" in error_line(floefs.run("status", tmp_path / "plain"))
