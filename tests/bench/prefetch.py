"""A durable full copy: `floefs prefetch` against tuned s5cmd and rclone, each plus `sync`."""

import os
import shutil
from functools import partial

from bench import datasets, engines, limits, measure, mounts, peers

MAX_RATIOS = {"wide": 0.8, "many": 1.0}
PEERS = {"s5cmd + sync": peers.s5cmd_copy, "rclone + sync": peers.rclone_copy}


def check_rows(dataset, files):
    columns = list(dataset.sums)
    scan = engines.prepare_pyarrow(engines.Query("pyarrow", files, columns))
    assert sum(scan()) % engines.MODULUS == dataset.total(columns), "the copy holds wrong rows"


def check_copy(rig, dataset, target, name):
    """Reads all of it, while the link holds back any request for data."""
    rig.link.hold_data()
    if name in PEERS:
        check_rows(dataset, [str(target / file) for file in dataset.files])
    else:
        with mounts.floefs(rig, dataset.uri, "--no-background", cache=target) as mount:
            check_rows(dataset, mount.list_files(dataset))
    rig.link.release_data()


def time_copy(rig, dataset, target, name):
    if name in PEERS:
        command = PEERS[name](rig.endpoint, dataset, target)
    else:
        command = [rig.floefs, "prefetch", dataset.uri, "--guess-version", "--cache", target]
    os.sync()  # What earlier runs left dirty must not be charged to this one.
    before = rig.link.traffic()
    # floefs syncs what it has written before it exits.
    sample = measure.time_command(command, rig.environment(), then_sync=name in PEERS)
    sample.traffic = rig.link.traffic() - before
    stored = sum(path.stat().st_blocks * 512 for path in target.rglob("*"))
    assert stored >= dataset.data_bytes, f"{name} stored only {stored} bytes"
    return sample


def copy(table, rig, runs):
    dataset, target = datasets.ensure(rig, table), rig.scratch / "copy"
    rivals = rig.peers(*PEERS)
    unchecked = {"floefs", *rivals}

    def run(name):
        sample = time_copy(rig, dataset, target, name)
        if name in unchecked:
            unchecked.remove(name)
            check_copy(rig, dataset, target, name)
        shutil.rmtree(target)
        return sample

    samples = measure.alternate({name: partial(run, name) for name in ["floefs", *rivals]}, runs)
    measure.print_samples(samples)
    best, limit = measure.fastest(samples, rivals), limits.durable_copy(rig, dataset.file_ranges)
    work = f"Durable prefetch of {table}"
    yield measure.time_row(work, samples["floefs"], best, MAX_RATIOS[table], limit)
