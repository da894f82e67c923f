"""Times commands, and compares contenders fairly on a noisy machine."""

import contextlib
import os
import re
import select
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

SAMPLE_PERIOD_S = 0.01
TIMEOUT_S = 600


@dataclass
class Sample:
    seconds: float
    peak_anon_bytes: int


def anon_bytes(pid):
    match = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) * 1024 if match else 0


def time_command(command, env, then_sync=False):
    """Runs a command that must succeed. The kernel keeps no peak of RssAnon, so it is sampled."""
    peak = 0
    start = time.monotonic()
    with subprocess.Popen(command, env=env) as process, contextlib.ExitStack() as cleanup:
        cleanup.callback(process.kill)
        exited = os.pidfd_open(process.pid)
        cleanup.callback(os.close, exited)
        while not select.select([exited], [], [], SAMPLE_PERIOD_S)[0]:
            if time.monotonic() - start > TIMEOUT_S:
                raise subprocess.TimeoutExpired(command, TIMEOUT_S)
            peak = max(peak, anon_bytes(process.pid))
        if process.wait() != 0:
            raise subprocess.CalledProcessError(process.returncode, command)
    if then_sync:
        os.sync()
    return Sample(time.monotonic() - start, peak)


def alternate(contenders, runs):
    """Calls each contender `runs` times, a different one leading each round. Samples by name."""
    names = list(contenders)
    samples = {name: [] for name in names}
    for run in range(runs):
        leader = run % len(names)
        for name in names[leader:] + names[:leader]:
            samples[name].append(contenders[name]())
    return samples


def median_seconds(samples):
    return statistics.median(sample.seconds for sample in samples)


def peak_anon_mib(samples):
    return max(sample.peak_anon_bytes for sample in samples) / 2**20


def print_samples(samples_by_name):
    for name, samples in samples_by_name.items():
        each = " ".join(f"{sample.seconds:.2f}" for sample in samples)
        print(
            f"  {name:<16} {median_seconds(samples):6.2f} s  "
            f"{peak_anon_mib(samples):5.0f} MiB anonymous  (runs: {each})"
        )


def judge(figure, is_on_target, target):
    print(f"  {figure} (target: {target}): {'met' if is_on_target else 'MISSED'}")
    return is_on_target
