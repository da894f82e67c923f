import uuid
from collections import Counter, defaultdict

import pytest

pytest.register_assert_rewrite("crash.witness")

from crash import shim  # noqa: E402
from crash.machine import Machine  # noqa: E402
from crash.primary import Primary  # noqa: E402
from crash.witness import Witness  # noqa: E402
from harness.handmade import Storage  # noqa: E402
from harness.s3 import BUCKET  # noqa: E402

TALLIES = defaultdict(Counter)


def pytest_terminal_summary(terminalreporter):
    for title, counts in TALLIES.items():
        parts = ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
        terminalreporter.write_line(f"{counts.total()} {title}: {parts}")


@pytest.fixture
def tallies():
    """Counters, by title, that are printed at the end of the run."""
    return TALLIES


@pytest.fixture(scope="session")
def shim_library(tmp_path_factory):
    return shim.build(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def machine(floefs, shim_library):
    with Machine(floefs, shim_library) as machine:
        yield machine


@pytest.fixture
def primary(s3, rng):
    primary = Primary(Storage(s3), f"s3://{BUCKET}/{uuid.uuid4().hex}", rng)
    primary.commit()
    return primary


@pytest.fixture
def witness(floefs, proxy, primary, machine):
    return Witness(floefs, proxy, primary, machine.cache)
