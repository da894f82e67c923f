"""Data files that are shorter than their manifest says."""

import uuid

import pytest

from harness import handmade, served
from harness.driver import error_line
from harness.s3 import BUCKET
from harness.waiting import wait_until

DATA = "data/a.parquet"
BLOCK = 64 << 10
# Too large to be fetched whole when it is opened.
CUT = b"PAR1" + bytes(range(256)) * 4096


@pytest.fixture
def table(s3):
    return handmade.Table(handmade.Storage(s3), f"s3://{BUCKET}/{uuid.uuid4().hex}/t")


def commit_short(table, contents):
    file = table.file(DATA, contents, handmade.DATA, 1)
    table.commit(file | {"file_size_in_bytes": len(contents) + 100})


def test_cut_file_is_never_local_even_while_it_is_open(floefs, table):
    commit_short(table, CUT)
    mount = floefs.mount(table.uri, "--no-background")
    assert list((mount.path / "data").iterdir())
    with (mount.path / DATA).open("rb"):
        for _ in range(2):
            assert "cut short" in error_line(floefs.run("prefetch", mount.path))
            status = mount.status()
            assert (status["offline_ready"], status["complete_metadata"]) == (False, None)

    table.put(DATA, CUT + b"PAR1")
    wait_until(lambda: floefs.run("prefetch", mount.path).returncode == 0, "the whole file")
    assert (mount.path / DATA).read_bytes() == CUT + b"PAR1"


def test_damage_in_the_cache_does_not_cost_the_whole_file(floefs, proxy, table):
    commit_short(table, CUT + b"PAR1")
    source = (table.uri, "--cache", floefs.cache)
    floefs.succeed("prefetch", *source)
    (path,) = (path for path in floefs.cache.glob("objects/*/*") if path.stat().st_size > len(CUT))
    with path.open("r+b", buffering=0) as file:
        file.write(b"harm")
        assert floefs.run("verify", *source).returncode == 1
        file.seek(len(CUT))
        file.write(b"harm")
    # Once the first block is back, the check of the file's end finds the other.
    floefs.run("prefetch", *source)

    proxy.cut()
    mount = floefs.mount(table.uri, "--no-background", "--timeout", "1s")
    assert served.read_range(mount.path / DATA, 8 * BLOCK, 10) == CUT[8 * BLOCK :][:10]
