"""examples/quickstart works from start to finish."""

import re
import subprocess
import sys
from pathlib import Path

from harness.prerequisites import need_fuse

QUICKSTART = Path(__file__).parents[2] / "examples/quickstart"


def test_quickstart_answers_alike_with_and_without_the_primary(floefs, tmp_path):
    need_fuse()
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    # With a binary and a Python handed to it, it has nothing to build or download.
    handed = {"FLOEFS": floefs.binary, "FLOEFS_PYTHON": sys.executable, "TMPDIR": scratch}
    result = subprocess.run(
        [QUICKSTART], env=floefs.env | handed, capture_output=True, encoding="utf-8", check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr

    assert re.findall(r"Nuuk\D+(\d+)\D+(\d+)", result.stdout) == [("75000", "3675000")] * 2
    assert "100%" in result.stdout
    assert floefs.mounts() == []
    assert list(scratch.iterdir()) == []
