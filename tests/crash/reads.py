"""Reads that run in another process: a page fault holds Python's lock, which the proxy needs."""

import mmap
import os


def by_pread(path, spans):
    with open(path, "rb", buffering=0) as file:
        return [os.pread(file.fileno(), span.stop - span.start, span.start) for span in spans]


def by_mmap(path, spans):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        return [mapping[span] for span in spans]
