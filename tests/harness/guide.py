"""Runs the commands of a page in docs/guides, one section at a time."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness.downloads import TOP
from harness.driver import COMMAND_TIMEOUT_S


class Guide:
    """The `sh` blocks of a page. Blocks of other kinds, such as `bash`, are not run.

    `ours` maps the page's example paths and addresses to those of the test. `unrun` holds the
    commands that have yet to run, by their heading.
    """

    def __init__(self, name, floefs, ours):
        self.floefs, self.ours = floefs, ours
        _, *parts = re.split(r"^#+ (.*)\n", (TOP / "docs/guides" / name).read_text(), flags=re.M)
        self.unrun = {
            heading: "".join(scripts)
            for heading, text in zip(parts[::2], parts[1::2], strict=True)
            if (scripts := re.findall(r"```sh\n(.*?)```", text, re.S))
        }

    def run(self, heading):
        """Returns what the commands printed on stdout. Each of them must succeed."""
        script = self.unrun.pop(heading)
        examples = "|".join(map(re.escape, self.ours))
        script = re.sub(examples, lambda match: str(self.ours[match[0]]), script)
        assert not re.search(r"example\.|https:", script)
        folders = (self.floefs.binary.parent, Path(sys.executable).parent, self.floefs.env["PATH"])
        result = subprocess.run(
            [shutil.which("bash"), "-ec", script],
            env=self.floefs.env | {"PATH": os.pathsep.join(map(str, folders))},
            cwd=self.floefs.folder,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            check=True,
            timeout=COMMAND_TIMEOUT_S,
        )
        return result.stdout
