"""Stale answers, resets and wiped sources, none of which may cost the mirror its last copy."""

import json

import pytest

from harness import downloads, nessie
from harness.clock import DAY, Clock
from harness.driver import error_line
from harness.mirror import source_hash
from harness.proxy import Fault

pytestmark = pytest.mark.timeout(downloads.INSTALL_TIMEOUT_S)


def is_listing(request):
    return request.key == "v2/trees"


def test_one_stale_answer_neither_moves_a_branch_back_nor_prunes_one(pair, proxies):
    main, table = pair.branch("main"), pair.table("a")
    main.commit({"db/a": table.append(1)})
    stale = json.dumps({"references": [pair.production.catalog.refs()[main.name]]}).encode()
    dev = pair.branch("dev", main.commit({"db/a": table.append(2)}))
    pair.push()
    latest = main.commit({"db/a": table.append(3)})

    source = proxies[pair.production.catalog]
    source.add(Fault(is_listing, times=1, body=lambda _: stale))
    # In Nessie's own words, since any other 404 is an error.
    absent = json.dumps({"status": 404, "errorCode": "REFERENCE_NOT_FOUND", "message": "no dev"})
    missing = source.add(
        Fault(lambda r: dev.name in r.key, times=1, status=404, body=lambda _: absent.encode())
    )
    (ref,) = pair.push("--prune", via=proxies)["refs"]
    assert (ref["action"], ref["source_hash"], missing.hits) == ("advanced", latest, 1)
    assert (pair.names(), pair.rows(main)) == (["dev", "main"], {"db.a": [1, 2, 3]})


def test_what_a_reset_or_a_prune_leaves_is_tagged_for_the_retention(pair, tmp_path):
    """The files are local, since a store refuses a client whose clock has moved."""
    pair.warehouse, pair.target = f"{tmp_path}/prod", f"{tmp_path}/mirror"
    main, table = pair.branch("main"), pair.table("a")
    first = main.commit({"db/a": table.append(1)})
    merged, dev = pair.branch("merged", first), pair.branch("dev", first)
    dev.commit({"db/b": pair.table("b").append(10)})
    main.commit({"db/a": table.append(2)})
    pair.push("--retain", "30d")
    heads = {pair.mirrored(ref).head() for ref in (main, dev)}
    main.reset(first)
    merged.delete()
    dev.delete()

    result = pair.run("--prune")
    assert result.returncode == 0
    assert f"warning: {main.name}: the source has gone back" in result.stderr
    assert source_hash(pair.mirrored(main).log()[-1]) == first
    assert sorted(tag.head() for tag in pair.backups()) == sorted(heads)

    clock = Clock(pair.floefs)
    clock.advance(29 * DAY)
    assert not pair.push("--prune")["changed"]
    clock.advance(2 * DAY)
    pair.push("--prune")
    assert pair.names() == ["main"]


@pytest.mark.parametrize("kept", [0, 5], ids=["to empty", "losing three of eight"])
def test_a_reset_that_loses_many_tables_is_held_until_it_is_accepted(pair, kept):
    main, point = pair.branch("main"), nessie.NO_ANCESTOR
    if kept:
        point = main.commit({f"db/k{n}": pair.table(f"k{n}").version_now() for n in range(kept)})
    lost = {f"db/t{n}": pair.table(f"t{n}").version_now() for n in range(3 if kept else 1)}
    dev = pair.branch("dev", main.commit(lost))
    pair.push()
    before = pair.mirrored(main).head()
    main.reset(point)
    dev.delete()

    result = pair.run("--prune")
    assert result.returncode == 1
    assert result.stderr.count("--accept-drops") == 2
    assert pair.mirrored(main).head() == pair.mirrored(dev).head() == before
    pair.push("--accept-drops")
    assert len(pair.rows(main)) == kept
    assert [tag.head() for tag in pair.backups()] == [before]


def test_at_keeps_a_backup_only_of_what_the_source_has_left_too(pair):
    main, table = pair.branch("main"), pair.table("a")
    first, second, _ = (main.commit({"db/a": table.append(id_)}) for id_ in (1, 2, 3))
    pair.push()
    pair.push("--at", second, ref="main")
    assert pair.backups() == []
    before = pair.mirrored(main).head()
    main.reset(first)
    pair.run("--at", first, ref="main")
    assert (pair.rows(main), [tag.head() for tag in pair.backups()]) == ({"db.a": [1]}, [before])


def test_a_source_that_has_lost_every_reference_is_not_followed(pair):
    main = pair.branch("main")
    main.commit({"db/a": pair.table("a").append(1)})
    pair.push()
    main.delete()
    assert "lost every chosen reference" in error_line(pair.run("--prune"))
    assert (pair.names(), pair.rows(main)) == (["main"], {"db.a": [1]})


def test_dropped_tables_stay_whole_in_the_history(pair):
    main = pair.branch("main")
    tables = {f"db/t{n}": pair.table(f"t{n}").append(n) for n in range(3)}
    main.commit(tables)
    pair.push()
    before = pair.mirrored(main).head()
    main.commit(drop=list(tables))
    pair.push("--prune", "--retain", "0s")
    assert pair.rows(main) == {}
    assert pair.rows(main, before) == {f"db.t{n}": [n] for n in range(3)}
    pair.check_mirrored(main)
