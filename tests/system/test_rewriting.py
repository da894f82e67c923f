"""Served metadata describes the mount, not the primary."""

import pytest

from harness import served, tables
from harness.engines import read_rows


@pytest.fixture(scope="module")
def long_named(shared_warehouse):
    """Its URI is longer than a plain mountpoint's, so that a mount can be shorter or longer."""
    name = "db/" + "n" * 150
    return shared_warehouse.write(name, tables.events(0), tables.events(100), partition_by="kind")


@pytest.mark.parametrize(
    ("at", "is_longer"), [("m", False), ("m" * 250, True)], ids=["short", "long"]
)
def test_manifest_lengths_equal_served_sizes(floefs, long_named, at, is_longer):
    mount = floefs.mount(long_named.uri, "--no-background", at=at)
    assert (len(f"file://{mount.path}") > len(long_named.uri)) == is_longer

    manifests = served.manifests(mount.path)
    assert len(manifests) == 3
    for manifest in manifests:
        path = served.local_path(manifest["manifest_path"])
        assert manifest["manifest_length"] == path.stat().st_size == len(path.read_bytes())


def test_every_recorded_path_exists_in_the_mount(floefs, events):
    mount = floefs.mount(events.uri, "--no-background")
    paths = {served.local_path(uri) for uri in served.recorded_paths(mount.path)}
    assert {mount.path / events.relative(uri) for uri in events.data_files()} < paths
    assert [path for path in paths if not path.is_relative_to(mount.path)] == []
    assert [path for path in paths if not path.exists()] == []


def test_metadata_bytes_survive_a_remount(floefs, events):
    def mount_and_read():
        mount = floefs.mount(events.uri)
        mount.prefetch()
        contents = {path.name: path.read_bytes() for path in (mount.path / "metadata").iterdir()}
        mount.unmount()
        return contents

    first = mount_and_read()
    assert any(name.endswith(".avro") for name in first)
    assert mount_and_read() == first


def test_root_names_the_mount_as_engines_see_it(floefs, events, tmp_path):
    seen = tmp_path / "as-seen-in-a-container"
    mount = floefs.mount(events.uri, "--root", f"file://{seen}")
    seen.symlink_to(mount.path)

    assert served.metadata(seen)["location"] == f"file://{seen}"
    assert all(served.local_path(uri).is_relative_to(seen) for uri in served.recorded_paths(seen))
    assert read_rows(seen, "pyiceberg") == events.rows()
