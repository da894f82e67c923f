"""Under a limit of 256 descriptors everything works, however many files there are."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import handmade
from harness.s3 import BUCKET

LIMITED = ("prlimit", "--nofile=256:256")
NAMES = [f"data/{number}.parquet" for number in range(300)]


def contents_of(name):
    return f"PAR1 the rows of {name} PAR1".encode()


@pytest.fixture(scope="module")
def table(s3):
    table = handmade.Table(handmade.Storage(s3), f"s3://{BUCKET}/{uuid.uuid4().hex}/t")
    with ThreadPoolExecutor(4) as pool:
        files = pool.map(lambda name: table.file(name, contents_of(name), handmade.DATA, 1), NAMES)
        table.commit(*files)
    return table


def test_readers_hold_more_files_than_the_daemon_has_descriptors(floefs, table):
    path = floefs.mountpoint()
    floefs.succeed(
        "mount", table.uri, path, "--cache", floefs.cache, "--no-background", wrapper=LIMITED
    )
    assert len(list((path / "data").iterdir())) == len(NAMES)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context((path / name).open("rb")) for name in NAMES]
        floefs.succeed("prefetch", path)
        assert [file.read() for file in files] == [contents_of(name) for name in NAMES]
        floefs.succeed("verify", path)


def test_prefetch_and_pushes(floefs, table, tmp_path):
    floefs.succeed("prefetch", table.uri, "--cache", floefs.cache, wrapper=LIMITED)
    for source, target in ((table.uri, tmp_path / "direct"), (floefs.cache, tmp_path / "cached")):
        floefs.succeed("push", source, target, wrapper=LIMITED)
        assert all((target / name).read_bytes() == contents_of(name) for name in NAMES)
