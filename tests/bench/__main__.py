"""Runs benchmarks by name, and exits 1 if one misses its target."""

import argparse
import os
import sys
from pathlib import Path

from bench import follow, manifest, prefetch, rig
from harness.environment import isolate_this_process

# Each takes a Rig and a number of runs, prints its figures, and returns whether they are on target.
BENCHMARKS = {
    "prefetch-wide": prefetch.wide,
    "prefetch-many": prefetch.many,
    "manifest": manifest.rewrite,
    "follow-lag": follow.lag,
    "follow-append": follow.append,
    "follow-idle": follow.idle,
    "follow-tables": follow.many_tables,
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"the start of any of: {', '.join(BENCHMARKS)}"
    )
    parser.add_argument("--runs", type=int, default=5, help="take the median of so many (5)")
    parser.add_argument("--work", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for name in arguments.names:
        if not any(known.startswith(name) for known in BENCHMARKS):
            parser.error(f"no benchmark is called {name}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    return arguments


def main():
    arguments = parse_arguments()
    chosen = [name for name in BENCHMARKS if name.startswith(tuple(arguments.names) or "")]
    isolate_this_process()
    sys.stdout.reconfigure(line_buffering=True)
    print(
        f"{len(os.sched_getaffinity(0))} cores; MinIO behind {rig.ROUND_TRIP_MS} ms a round trip "
        f"and {rig.BYTES_PER_S / 1e6:.0f} MB/s a connection; medians of {arguments.runs}"
    )
    with rig.assemble(arguments.work) as assembled:
        on_target = [BENCHMARKS[name](assembled, arguments.runs) for name in chosen]
    return 0 if all(on_target) else 1


if __name__ == "__main__":
    sys.exit(main())
