"""A durable full copy: `floefs prefetch` against tuned s5cmd and rclone, each plus `sync`."""

import os
import shutil

from bench import datasets, limits, measure, peers
from bench.row import Row

MAX_RATIOS = {"wide": 0.8, "many": 1.0}


def copy(name, rig, runs):
    dataset, target = datasets.ensure(rig, name), rig.scratch / "copy"
    commands = {
        "floefs": [rig.floefs, "prefetch", dataset.uri, "--cache", target],
        "s5cmd + sync": peers.s5cmd_copy(rig.endpoint, dataset, target),
        "rclone + sync": peers.rclone_copy(rig.endpoint, dataset, target),
    }

    def contender(name):
        def run():
            os.sync()  # What earlier runs left dirty must not be charged to this one.
            before = rig.link.traffic()
            # floefs syncs what it has written before it exits.
            sample = measure.time_command(commands[name], rig.environment(), name != "floefs")
            sample.traffic = rig.link.traffic() - before
            stored = sum(path.stat().st_blocks * 512 for path in target.rglob("*"))
            assert stored >= dataset.data_bytes, f"{name} stored only {stored} bytes"
            shutil.rmtree(target)
            return sample

        return run

    rivals = rig.peers("s5cmd + sync", "rclone + sync")
    samples = measure.alternate({name: contender(name) for name in ["floefs", *rivals]}, runs)
    measure.print_samples(samples)
    yield Row(
        f"Durable prefetch of {name}",
        measure.median_seconds(samples["floefs"]),
        peer=measure.fastest(samples, rivals),
        max_ratio=MAX_RATIOS[name],
        limit=limits.durable_copy(rig, dataset.file_ranges),
        anon_mib=measure.peak_anon_mib(samples["floefs"]),
    )
