"""Bounded waits."""

import time


def wait_until(probe, what, timeout_s=30):
    """Returns the first true value of probe(); fails, naming `what`, if none comes in time."""
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.05)
    return value
