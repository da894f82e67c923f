"""What a mount and a target leave out of a table's metadata, and what they must not."""

import pytest

from harness import served
from harness.waiting import wait_until


@pytest.fixture(params=["mount", "push"])
def publish(request, floefs, tmp_path):
    """Gives the metadata that a mount or a push publishes, and what it has said on stderr."""

    def mount(source, *options):
        path, cache = floefs.mountpoint(), ("--cache", floefs.cache)
        daemon = floefs.start("mount", source, path, "--foreground", *cache, *options)
        wait_until(lambda: (path / "metadata/version-hint.text").exists(), "the mount")
        metadata = served.metadata(path)
        floefs.succeed("unmount", path)
        return metadata, daemon.communicate(timeout=30)[1]

    def push(source, *options):
        result = floefs.succeed("push", source, tmp_path / "target", *options)
        return served.metadata(tmp_path / "target"), result.stderr

    return {"mount": mount, "push": push}[request.param]


def test_write_paths_and_keys_stay_behind(table, publish):
    kept = {"owner": "sales", "write.parquet.bloom-filter-enabled.column.token": "true"}
    private = {"S3.Endpoint": "x", "db.password": "x", "write.data.path": f"{table.uri}/data"}
    table.metadata["properties"] = kept | private
    table.commit(table.data("data/a.parquet", [1]))
    table.metadata["snapshots"][0]["summary"]["client.secret"] = "x"
    table.publish()
    metadata, _ = publish(table.uri)
    assert metadata["properties"] == kept
    assert metadata["snapshots"][0]["summary"].keys() == {"operation"}


def test_at_keeps_the_retention_drops_what_was_rolled_back_and_names_lost_tags(table, publish):
    for number, parent in enumerate([None, 1, 1, 3], 1):
        table.commit(table.data(f"data/{number}.parquet", [number]))
        table.metadata["snapshots"][-1]["parent-snapshot-id"] = parent
    retention = {"min-snapshots-to-keep": 9, "max-snapshot-age-ms": 8, "max-ref-age-ms": 7}
    table.metadata["refs"]["main"] |= retention
    table.metadata["refs"]["audited"] = {"snapshot-id": 4, "type": "tag"}
    table.publish()
    metadata, stderr = publish(table.uri, "--at", "3")
    assert [snapshot["snapshot-id"] for snapshot in metadata["snapshots"]] == [1, 3]
    assert metadata["refs"] == {"main": {"snapshot-id": 3, "type": "branch"} | retention}
    assert stderr.count("tag audited") == 1
