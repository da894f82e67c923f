"""A daemon finds damage that nobody reads, and keeps its place across restarts."""

import uuid

from harness import handmade, index
from harness.damage import cached_file, flip
from harness.s3 import BUCKET
from harness.traffic import is_data_fetch
from harness.waiting import wait_until

PLACE = b"sscrub"


def saved_place(cache):
    entries = {}
    index.edit(cache, entries.setdefault)
    return entries.get(PLACE)


def test_the_scrub_finds_damage_and_goes_on_where_it_was(floefs, proxy, s3):
    """Two replicas share the wait for the scrub's start: one copies, and one was half way."""
    table = handmade.Table(handmade.Storage(s3), f"s3://{BUCKET}/{uuid.uuid4().hex}/t")
    names = ["data/a.parquet", "data/b.parquet"]
    table.commit(*(table.data(name, [number]) for number, name in enumerate(names)))
    copying, resumed = floefs.folder / "copying", floefs.folder / "resumed"
    for cache in (copying, resumed):
        floefs.succeed("prefetch", table.uri, "--cache", cache)
    mended = cached_file(copying, table.get(names[0]))
    behind, ahead = sorted(cached_file(resumed, table.get(name)) for name in names)
    for path in (mended, behind, ahead):
        flip(path)
    index.put(resumed, PLACE, f"{ahead.name} 0 3 0".encode())

    proxy.forget()
    first = floefs.mount(table.uri, "--interval", "200ms", at="first", cache=copying)
    second = floefs.mount(table.uri, "--no-background", at="second", cache=resumed)
    assert second.status()["offline_ready"]
    wait_until(lambda: not second.status()["offline_ready"], "the scrub")
    wait_until(lambda: mended.read_bytes() == table.get(names[0]), "the copier")
    first.wait_until_offline_ready()
    assert len(proxy.requests(is_data_fetch)) == 1

    second.unmount()
    status = floefs.status(table.uri, "--cache", resumed)
    assert status["files_total"] - status["files_local"] == 1
    object_id, offset, _, due_ms = saved_place(resumed).split()
    assert (object_id, offset) == (b"0" * 32, b"0")
    assert int(due_ms) > 0
