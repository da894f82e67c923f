"""Another user can neither read a mount unless it is shared, nor command its daemon."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import kernel
from harness.driver import Floefs, binary_under_test
from harness.prerequisites import missing
from harness.s3 import client_environment

NOBODY = 65534
HINT = "metadata/version-hint.text"
ASK_STATUS = """
import socket, sys
with socket.socket(socket.AF_UNIX) as control:
    control.settimeout(30)
    control.connect(sys.argv[1])
    try:
        control.sendall(b'{"command": "status"}\\n')
        print(control.makefile().readline(), end="")
    except ConnectionError:
        pass
"""


@pytest.fixture
def floefs(proxy):
    """The driver, in a folder that others may enter."""
    if os.geteuid() != 0:
        missing("only root can act as another user")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        driver = Floefs(binary_under_test(), Path(folder), client_environment(proxy.endpoint()))
        yield driver
        driver.close()


def run_as(user, *command):
    return subprocess.run(
        command,
        user=user,
        group=user,
        extra_groups=[],
        cwd="/",
        env={"LANG": "C"},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


def test_mount_is_private_by_default(floefs, events):
    mount = floefs.mount(events.uri)
    assert "allow_other" not in kernel.mounts()[mount.path]
    assert "Permission denied" in run_as(NOBODY, "cat", mount.path / HINT).stderr


def test_allow_other_shares_the_files_but_not_the_control_socket(floefs, events):
    mount = floefs.mount(events.uri, "-o", "allow_other")
    assert run_as(NOBODY, "cat", mount.path / HINT).stdout == "1"

    ask = ("/usr/bin/python3", "-c", ASK_STATUS, floefs.cache / "control")
    assert "PermissionError" in run_as(NOBODY, *ask).stderr
    # The daemon checks for itself too, should the cache's modes have been loosened.
    floefs.cache.chmod(0o755)
    (floefs.cache / "control").chmod(0o666)
    refused = run_as(NOBODY, *ask)
    assert (refused.returncode, refused.stdout) == (0, "")
    assert json.loads(run_as(0, *ask).stdout)["status"]["mountpoint"] == str(mount.path)
