"""What one new commit costs a Nessie mirror, in requests to all four servers."""

from bench.row import Figure, Row
from harness import mirror
from harness.driver import Floefs
from harness.s3 import Minio


def one_commit(rig, _runs):
    folder = rig.scratch / "mirror"
    folder.mkdir()
    floefs = Floefs(rig.floefs, folder, {})
    try:
        with Minio(folder / "production") as store:
            sites = mirror.shared_sites(store)
            costs = mirror.costs_by_size(mirror.Pair(floefs, *sites))
            each, _ = mirror.single_run_costs(mirror.Pair(floefs, *sites), 10, 200)
    finally:
        floefs.close()
    yield Row("Mirroring one commit, for each table (batch)", each, "requests", max_value=6)
    for mode, requests in costs[1000].items():
        work = f"Mirroring one commit among 1,000 tables ({mode})"
        few = Figure("10 tables", costs[10][mode])
        yield Row(work, requests, "requests", peer=few, max_ratio=1.0)
