"""Reads a table folder with a real engine.

Each read has a process of its own (engine_worker.py). No cache or mapping outlives it, a SIGBUS
or a hang fails one test only, and an engine blocked on the mount cannot hold up the proxy.
"""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.environment import clean_environment
from harness.prerequisites import need_modules

MODULES = {
    "pyiceberg": ["pyiceberg"],
    "polars": ["polars", "pyiceberg"],
    "duckdb": ["duckdb", "duckdb_extension_avro", "duckdb_extension_iceberg"],
}
ENGINES = list(MODULES)


class EngineError(Exception):
    pass


def read_rows(folder, engine="duckdb", snapshot_id=None):
    """Sorted rows, from an engine that has no S3 settings and opens nothing outside `folder`."""
    need_modules(*MODULES[engine])
    return in_worker(f"read_with_{engine}", str(folder), snapshot_id)


def plan_scan(folder):
    """The data files that PyIceberg plans to read."""
    return in_worker("plan_with_pyiceberg", str(folder))


def in_worker(function, *arguments):
    with tempfile.TemporaryDirectory() as home:
        result = subprocess.run(
            [sys.executable, "-B", "-m", "harness.engine_worker"],
            input=pickle.dumps((function, arguments)),
            env=clean_environment(home),
            cwd=Path(__file__).parent.parent,
            capture_output=True,
            timeout=60,
            check=False,
        )
    if result.returncode != 0:
        raise EngineError(f"{function} exited {result.returncode}:\n{result.stderr.decode()}")
    return pickle.loads(result.stdout)
