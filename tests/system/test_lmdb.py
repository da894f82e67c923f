"""An index that this LMDB cannot open may be whole, and is never given up."""

import struct

from harness.driver import error_line

MAGIC = struct.pack("=I", 0xBEEFC0DE)


def test_index_of_another_series_is_left_alone_and_named(floefs, events):
    replica = (events.uri, "--cache", floefs.cache)
    floefs.succeed("prefetch", *replica)
    index = floefs.cache / "index"
    ours = index.read_bytes()
    theirs = ours.replace(MAGIC + struct.pack("=I", 1), MAGIC + struct.pack("=I", 3))
    index.write_bytes(theirs)
    for command in ("prefetch", "status", "gc"):
        line = error_line(floefs.run(command, *replica))
        assert "keep it" in line
        assert "LMDB 0.9" in line
        assert "another --cache" not in line
    assert index.read_bytes() == theirs
    index.write_bytes(ours)
    assert floefs.status(*replica)["offline_ready"]
