"""The caches and targets of format 1 that tests/fixtures/make_lake.py wrote."""

import hashlib
import json
import tarfile
from pathlib import Path

from harness.s3 import BUCKET

ARCHIVE = Path(__file__).parents[1] / "fixtures/lake-format-1.tar.xz"
PRIMARY = f"s3://{BUCKET}/fixture-lake"
ROOT = "file:///replica/lake"
CACHES = ("catalog", "pinned", "folder")


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def digests(folder):
    """Of every file but the hints. Reading a file of a mount may bring others to light."""
    found = {}
    while True:
        paths = (p for p in folder.rglob("*") if p.is_file() and p.name != "version-hint.text")
        names = {str(path.relative_to(folder)) for path in paths} - found.keys()
        if not names:
            return found
        found |= {name: digest(folder / name) for name in sorted(names)}


def unpack(folder):
    """Returns the facts: each cache's source and options, and what it served."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "facts.json").read_text())


def mount_arguments(facts):
    """What mounts a cache as it was mounted then."""
    return facts["source"], "--root", ROOT, *facts["options"]


def assert_same_bytes(folder, facts):
    assert {name: digest(folder / name) for name in facts["sha256"]} == facts["sha256"]
