"""Ports on loopback, the only network that tests use."""

import contextlib
import socket

HOST = "127.0.0.1"


@contextlib.contextmanager
def refusing_port():
    """A port that refuses connections: held, so that nothing else answers, but not listening."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


def free_port():
    with refusing_port() as port:
        return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
