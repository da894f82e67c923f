"""Where a table records a wrong size, the store's size wins, with one warning."""

import subprocess
import sys

import pytest

from harness import audit, spark
from harness.downloads import INSTALL_TIMEOUT_S
from harness.handmade import Table

# In a process of its own, as SIGBUS kills, and a page fault holds the lock that the proxy needs.
COPY_BY_MMAP = """
import mmap, sys
with open(sys.argv[1], "rb") as file:
    sys.stdout.buffer.write(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:])
"""

by_error = pytest.mark.parametrize("error", [-100, 100_000], ids=["too-small", "too-large"])


def warnings(floefs, mount):
    mount.unmount()
    lines = (floefs.cache / "floefs.log").read_text().splitlines()
    return [line for line in lines if "warning" in line]


def misstate(described, key, error):
    return described | {key: described[key] + error}


@by_error
@pytest.mark.parametrize("wrong", ["data", "deletes", "manifest"])
def test_wrong_size_is_mended_with_one_warning(floefs, table, wrong, error):
    data = table.data("data/a.parquet", range(4))
    deletes = table.position_deletes("data/deletes.parquet", (data, [1]))
    errors = dict.fromkeys(("data", "deletes", "manifest"), 0) | {wrong: error}
    manifest = table.manifest(misstate(data, "file_size_in_bytes", errors["data"]))
    table.snapshot(
        misstate(manifest, "manifest_length", errors["manifest"]),
        table.manifest(misstate(deletes, "file_size_in_bytes", errors["deletes"])),
    )
    table.publish()

    mount = floefs.mount(table.uri, "--no-background")
    assert audit.ids(mount.path) == [0, 2, 3]
    mount.prefetch()
    assert (mount.path / "data/a.parquet").read_bytes() == table.get("data/a.parquet")
    status = mount.status()
    assert status["offline_ready"]
    assert status["bytes_local"] == status["bytes_total"]

    uris = {"data": data["file_path"], "deletes": deletes["file_path"]}
    (warning,) = warnings(floefs, mount)
    assert uris.get(wrong, manifest["manifest_path"]) in warning


def test_right_sizes_give_no_warning(floefs, table):
    data = table.data("data/a.parquet", range(4))
    table.commit(data, table.position_deletes("data/deletes.parquet", (data, [1])))
    mount = floefs.mount(table.uri)
    mount.prefetch()
    assert warnings(floefs, mount) == []


@by_error
def test_first_stat_gives_the_true_size(floefs, table, error):
    data = table.data("data/a.parquet", range(4))
    table.commit(misstate(data, "file_size_in_bytes", error))
    mount = floefs.mount(table.uri, "--no-background")
    (path,) = (mount.path / "data").iterdir()
    assert path.stat().st_size == data["file_size_in_bytes"]


@pytest.mark.parametrize("row_count", [5_000, 500_000])
def test_file_larger_than_recorded_can_be_mapped(floefs, table, row_count):
    table.commit(table.data("data/a.parquet", range(row_count)) | {"file_size_in_bytes": 1000})
    mount = floefs.mount(table.uri, "--no-background")
    (path,) = (mount.path / "data").iterdir()
    result = subprocess.run(
        [sys.executable, "-c", COPY_BY_MMAP, path], capture_output=True, timeout=60, check=True
    )
    assert result.stdout == table.get("data/a.parquet")


@by_error
def test_true_size_is_remembered_offline(floefs, table, replicate, error):
    table.commit(misstate(table.data("data/a.parquet", range(4)), "file_size_in_bytes", error))
    floefs.succeed("unmount", replicate(table.uri))
    path = floefs.mount(table.uri).path / "data/a.parquet"
    assert path.read_bytes() == table.get("data/a.parquet")


@pytest.mark.timeout(INSTALL_TIMEOUT_S)
def test_spark_trusts_a_wrong_data_file_size_even_at_the_primary(started_spark, storage, tmp_path):
    table = Table(storage, f"{tmp_path}/primary")
    data = table.data("data/a.parquet", [0])
    table.commit(data)
    table.commit(misstate(data, "file_size_in_bytes", 100))
    assert started_spark.read(table.uri, 1) == [{"id": 0}]
    with pytest.raises(spark.SparkError, match="EOFException"):
        started_spark.read(table.uri, 2)
