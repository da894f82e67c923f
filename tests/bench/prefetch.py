"""A durable full copy: `floefs prefetch` against tuned s5cmd and rclone, each plus `sync`."""

import os
import shutil

from bench import datasets, measure, peers

MAX_RATIO = 1.25
MAX_ANON_MIB = 128


def wide(rig, runs):
    return compare(rig, datasets.ensure(rig, "wide"), runs)


def many(rig, runs):
    return compare(rig, datasets.ensure(rig, "many"), runs)


def compare(rig, dataset, runs):
    target = rig.scratch / "copy"

    def contender(command, then_sync):
        def copy():
            # What earlier runs left dirty must not be charged to this one.
            os.sync()
            sample = measure.time_command(command, rig.environment(), then_sync)
            stored = sum(path.stat().st_blocks * 512 for path in target.rglob("*"))
            assert stored >= dataset.data_bytes, f"{command[0]} stored only {stored} bytes"
            shutil.rmtree(target)
            return sample

        return copy

    contenders = {
        # floefs syncs what it has written before it exits.
        "floefs": contender([rig.floefs, "prefetch", dataset.uri, "--cache", target], False),
        "s5cmd + sync": contender(peers.s5cmd_copy(rig.endpoint, dataset, target), True),
        "rclone + sync": contender(peers.rclone_copy(rig.endpoint, dataset, target), True),
    }
    print(
        f"\nprefetch-{dataset.name}: {dataset.data_files} files, {dataset.data_bytes / 1e6:.0f} MB"
    )
    samples = measure.alternate(contenders, runs)
    measure.print_samples(samples)

    ours = samples.pop("floefs")
    ratio = measure.median_seconds(ours) / min(map(measure.median_seconds, samples.values()))
    anon_mib = measure.peak_anon_mib(ours)
    verdicts = [
        measure.judge(f"{ratio:.2f}x the faster peer", ratio <= MAX_RATIO, f"at most {MAX_RATIO}x"),
        measure.judge(
            f"{anon_mib:.0f} MiB peak RssAnon", anon_mib < MAX_ANON_MIB, f"under {MAX_ANON_MIB} MiB"
        ),
    ]
    return all(verdicts)
