"""Pushers and prunes side by side on one target."""

import pytest

from harness import soak
from harness.driver import error_line
from harness.proxy import Proxy
from harness.pushing import HINT, JOURNAL, LONG_TIMEOUT, finish, is_put_of, is_write, version_name
from harness.waiting import wait_until

PRUNING = ("--prune", "--retain", "0s")


@pytest.fixture
def side(other_minio):
    with Proxy(other_minio.port) as proxy:
        yield proxy


def start_stalled(push, side, when, source, bucket, *options):
    """A push that goes through `side`, and waits there at the first request that is chosen."""
    stall = side.stall(when)
    child = push.start(source, bucket.through(side), *LONG_TIMEOUT, *options)
    wait_until(lambda: stall.hits, "the rival to stall")
    return child


def test_pushers_of_one_version_all_succeed_and_commit_once(push, table, target):
    table.add_large_file()
    for number in range(1, 21 if soak.IS_SOAK else 3):
        table.append(f"c{number}", deletes=True)
        for child in [push.start(table.uri, target) for _ in range(3)]:
            finish(child)
        assert (target.get(HINT), target.ids()) == (str(number).encode(), table.ids)
        assert version_name(number + 1) not in target.names()


def test_pushers_of_different_versions_leave_a_whole_one(push, new_table, target):
    table, versions = new_table(), {}
    for number in range(2, 5):
        versions[table.stored(version_name(number))] = table.overwrite(f"f{number}").ids
    for _ in range(20 if soak.IS_SOAK else 2):
        children = [push.start(uri, target, "--at", "2024-01-01", *PRUNING) for uri in versions]
        for child in children:
            _, stderr = child.communicate(timeout=60)
            assert child.returncode == 0 or "try again" in stderr, stderr
        assert any(child.returncode == 0 for child in children)
        assert target.ids() in versions.values()


@pytest.mark.parametrize("part", ["c.parquet", version_name(2), HINT])
def test_a_slow_pusher_does_not_undo_a_newer_version(push, table, bucket, side, part):
    push(table.uri, bucket)
    older = table.append("c").stored(version_name(4))
    child = start_stalled(push, side, is_put_of(part), older, bucket)
    version = push(table.append("d").uri, bucket, *PRUNING)["version"]
    side.heal()
    child.communicate(timeout=60)
    assert (bucket.get(HINT), bucket.ids()) == (str(version).encode(), table.ids)


@pytest.fixture
def revival(push, new_table, bucket):
    """A table whose next version names a file again that the target could prune, and the
    metadata file of the version that the target is at."""
    table = new_table().append("a")
    first, first_ids = table.manifests, table.ids
    push(table.uri, bucket)
    push(table.overwrite("b").uri, bucket)
    table.manifests, table.ids, table.metadata["snapshots"] = first, first_ids, []
    return table.append("c"), table.stored(version_name(3))


def test_a_push_that_a_prune_overtakes_sends_its_files_again(push, revival, bucket, side):
    table, held = revival
    child = start_stalled(push, side, is_put_of("intent-"), table.uri, bucket)
    assert push(held, bucket, *PRUNING)["files_pruned"] == 4
    side.heal()
    finish(child)
    assert bucket.ids() == table.ids


def test_a_prune_that_fails_half_way_is_noticed(push, revival, bucket, far, side):
    table, held = revival
    child = start_stalled(push, side, is_put_of("intent-"), table.uri, bucket)
    far.fail(403, "AccessDenied", lambda r: r.method == "DELETE" and "snap-" in r.key)
    assert "snap-1.avro" in error_line(push.run(held, bucket, *PRUNING, "--log-level", "error"))
    side.heal()
    assert "is being pruned" in child.communicate(timeout=60)[1]
    assert bucket.ids() == [3, 4, 5]


@pytest.mark.parametrize("lead", [0, 11 * 60])
def test_a_prune_gives_way_to_a_commit_under_way(push, revival, bucket, side, request, lead):
    table, held = revival
    child = start_stalled(push, side, is_put_of(version_name(3)), table.uri, bucket)
    request.getfixturevalue("clock").jump(lead)
    assert push(held, bucket, *PRUNING)["files_pruned"] == 0
    side.heal()
    finish(child)
    assert bucket.ids() == table.ids


def test_a_prune_that_a_commit_overtakes_removes_nothing(push, revival, bucket, side):
    table, held = revival
    child = start_stalled(push, side, is_put_of("prune-"), held, bucket, *PRUNING)
    push(table.uri, bucket)
    side.heal()
    assert "holds a later version" in child.communicate(timeout=60)[1]
    assert bucket.ids() == table.ids
    assert not bucket.pieces("prune")


def is_removal_of_a_version(request):
    return request.method == "DELETE" and request.key.endswith(".metadata.json")


def test_a_slow_prune_announces_the_rest_anew(push, revival, bucket, side, clock):
    _, held = revival
    child = start_stalled(push, side, is_removal_of_a_version, held, bucket, *PRUNING)
    clock.suspend(3 * 60)
    side.forget()
    side.heal()
    finish(child)
    assert is_put_of("prune-")(side.requests(is_write)[0])
    assert (bucket.names("data/"), bucket.ids()) == ({"data/b.parquet"}, [3, 4, 5])
    assert not bucket.pieces("prune")


def test_a_prune_that_outsleeps_its_lease_spares_a_revived_file(push, revival, bucket, side, clock):
    table, held = revival
    child = start_stalled(push, side, is_removal_of_a_version, held, bucket, *PRUNING)
    assert "is being pruned" in error_line(push.run(table.uri, bucket))
    clock.suspend(11 * 60)
    push(table.uri, bucket)
    side.heal()
    assert "holds a later version" in child.communicate(timeout=60)[1]
    assert bucket.ids() == table.ids


def test_a_prune_whose_clock_is_ahead_leaves_a_rivals_piece(push, revival, bucket, clock):
    _, held = revival
    piece = f"{JOURNAL}prune-rival"
    bucket.put(piece, b"1 - data/gone.parquet\n")
    clock.jump(11 * 60)
    assert push(held, bucket, *PRUNING)["files_pruned"] == 4
    assert bucket.pieces("prune") == {piece}
