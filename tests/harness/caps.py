"""Caps on what a floefs command may take, for tests of input that is built to exhaust it."""

MEMORY_MIB = 2048
CPU_S = 30


def capped(floefs):
    """The words that run a command under the caps. One that passes them dies.

    RLIMIT_DATA leaves out the index's large map, but not a sanitizer's shadow memory, so such a
    build is told to watch its own resident size instead.
    """
    words = ["prlimit", f"--cpu={CPU_S}", "--core=0"]
    if b"__asan_init" not in floefs.binary.read_bytes():
        return [*words, f"--data={MEMORY_MIB << 20}"]
    options = f"{floefs.env['ASAN_OPTIONS']}:quarantine_size_mb=16:hard_rss_limit_mb={MEMORY_MIB}"
    return ["env", f"ASAN_OPTIONS={options}", *words]
