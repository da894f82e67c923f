"""A partly cached file whose ETag changes goes on only if the blocks held are still its own."""

import os

import pytest

from harness import handmade, served
from harness.driver import error_line

DATA = "data/a.parquet"
SIZE = 3 << 20


@pytest.fixture
def table(s3, tmp_path, rng):
    table = handmade.Table(handmade.Storage(s3), f"{tmp_path}/primary")
    table.commit(table.file(DATA, rng.randbytes(SIZE), handmade.DATA, 1))
    return table


def touch(table):
    os.utime(table.stored(DATA), (1, 1))


def partly_read(floefs, table):
    mount = floefs.mount(table.uri, "--no-background")
    (path,) = (mount.path / "data").iterdir()
    assert served.read_range(path, 0, 100) == table.get(DATA)[:100]
    return mount


def test_touched_file_goes_on_under_its_new_tag(floefs, table):
    mount = partly_read(floefs, table)
    touch(table)
    assert (
        served.read_range(mount.path / DATA, SIZE // 2, 100) == table.get(DATA)[SIZE // 2 :][:100]
    )
    mount.remount("--no-background")
    mount.prefetch()
    assert (mount.path / DATA).read_bytes() == table.get(DATA)


def test_other_bytes_are_an_error_until_the_first_are_back(floefs, table):
    mount = partly_read(floefs, table)
    whole = table.get(DATA)
    table.put(DATA, b"other" + whole[5:])
    touch(table)
    assert "changed after part of it was copied" in error_line(floefs.run("prefetch", mount.path))
    assert served.read_range(mount.path / DATA, 0, 100) == whole[:100]

    table.put(DATA, whole)
    mount.prefetch()
    assert (mount.path / DATA).read_bytes() == whole


def test_touched_file_can_be_repaired(floefs, table):
    source = (table.uri, "--cache", floefs.cache)
    floefs.succeed("prefetch", *source)
    (path,) = (path for path in floefs.cache.glob("objects/*/*") if path.stat().st_size == SIZE)
    with path.open("r+b") as file:
        file.write(b"harm")
    touch(table)
    floefs.succeed("verify", *source, "--repair")
    assert path.read_bytes() == table.get(DATA)
