"""A full copy outlives its primary."""

import shutil

from harness import served, tables
from harness.engines import ENGINES, read_rows


def test_copy_reads_with_minio_stopped_at_the_same_and_another_path(floefs, minio, events):
    expected = events.rows()
    floefs.env["AWS_ENDPOINT_URL"] = minio.endpoint
    mount = floefs.mount(events.uri)
    mount.prefetch()

    minio.stop()
    try:
        mount.unmount()
        mount = floefs.mount(events.uri)
        assert read_rows(mount.path) == expected
        mount.unmount()

        mount = floefs.mount(events.uri, at="somewhere/else")
        for engine in ENGINES:
            assert read_rows(mount.path, engine) == expected, engine
    finally:
        minio.start()


def test_source_prefetched_without_a_mount_mounts_offline(floefs, proxy, events):
    floefs.succeed("prefetch", events.uri, "--cache", floefs.cache)
    proxy.cut()
    mount = floefs.mount(events.uri)
    assert read_rows(mount.path) == events.rows()
    assert mount.status()["offline_ready"]


def test_warm_mount_does_not_wait_for_a_silent_primary(floefs, proxy, events):
    floefs.succeed("prefetch", events.uri, "--cache", floefs.cache)
    proxy.stall()
    mount = floefs.mount(events.uri, "--timeout", "600s")
    assert read_rows(mount.path) == events.rows()
    mount.unmount()


def test_prefetched_copy_survives_kill_9(floefs, proxy, events):
    floefs.mount(events.uri, "--no-background").prefetch()
    floefs.kill()
    proxy.cut()
    assert read_rows(floefs.mount(events.uri).path) == events.rows()


def test_copy_outlives_a_deleted_local_primary(floefs, local_warehouse):
    primary = local_warehouse.write("db/events", tables.events(0), tables.events(100))
    expected = primary.rows()
    source = served.local_path(primary.uri)
    mount = floefs.mount(source)
    mount.prefetch()
    mount.unmount()

    shutil.rmtree(served.local_path(local_warehouse.uri))
    assert read_rows(floefs.mount(source, at="elsewhere").path) == expected
