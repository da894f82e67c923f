"""Histories and entry lists of several pages, and what one more commit then costs."""

import pytest

from harness import downloads, mirror
from harness.mirror import hashes, put
from harness.nessie import NO_ANCESTOR

pytestmark = pytest.mark.timeout(downloads.INSTALL_TIMEOUT_S)


def test_a_history_of_over_600_commits_is_mirrored_and_shared(pair):
    """Every tenth commit appends to a table, and the others change a namespace."""
    main, table = pair.branch("main"), pair.table("a")
    head = main.commit({"db/a": table.version_now()})
    ids = {"/".join(key): {"id": content["id"]} for key, content in main.contents().items()}
    for number in range(620):
        space = {"type": "NAMESPACE", "elements": ["db"], "properties": {"n": str(number)}}
        key, content = ("db", space) if number % 10 else ("db/a", table.overwrite(number))
        reply = main.send(head, [put(key, content | ids[key])], {"message": f"commit {number}"})
        head = reply["targetBranch"]["hash"]
    assert pair.push_long()["commits"] == 621
    pair.check_mirrored(main)
    assert pair.rows(main) == {"db.a": [610]}

    tag = pair.branch("early", hashes(main)[3], "TAG")
    assert pair.push()["commits"] == 0
    assert hashes(pair.mirrored(tag)) == hashes(pair.mirrored(main))[:4]


def test_one_commit_costs_the_same_with_10_tables_as_with_1000(pair):
    costs = mirror.costs_by_size(pair)
    assert costs[10] == costs[1000]
    assert 0 < costs[10]["follow"] <= 25


def test_a_single_run_checks_each_table_in_a_few_requests(pair):
    each, rest = mirror.single_run_costs(pair, 2, 12)
    # A run starts by reading the head of each reference in the mirror, other tests' included.
    heads = {ref["hash"] for ref in pair.mirror.catalog.refs().values()} - {NO_ANCESTOR}
    assert 0 < rest - len(heads) <= 35
    # The source's metadata file; in the target two listings, the claim and two records.
    assert each == 6
