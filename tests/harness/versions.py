"""The versions that a mounted table shows, and the files that its cache holds."""

import os
import re


def hint(folder):
    return int((folder / "metadata/version-hint.text").read_text())


def numbers(folder):
    names = (re.fullmatch(r"v(\d+)\.metadata\.json", n) for n in os.listdir(folder / "metadata"))
    return sorted(int(name[1]) for name in names if name)


def data_names(folder):
    return sorted(os.listdir(folder / "data"))


def base_names(uris):
    return sorted(uri.rpartition("/")[2] for uri in uris)


def cached_contents(cache):
    """The bytes of each object on disk. One that is collected meanwhile is left out."""
    contents = set()
    for path in cache.glob("objects/*/*"):
        try:
            contents.add(path.read_bytes())
        except FileNotFoundError:
            continue
    return contents
