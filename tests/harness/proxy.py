"""An HTTP proxy in front of S3 that records every request and misbehaves on demand.

The target and the headers, Host among them, are passed on untouched, so signatures hold. As the
proxy in http_proxy or https_proxy, it leads to the same server whichever host is asked for.
"""

import contextlib
import http.client
import io
import math
import select
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from harness.loopback import HOST, refusing_port
from harness.traffic import Request, anything

CHUNK_BYTES = 64 * 1024
LONGEST_WAIT_S = 120


@dataclass
class Fault:
    when: Callable = anything
    times: float = math.inf
    error: tuple[int, str] | None = None
    stall: bool = False
    delay_s: float = 0
    # A function of the request's body, whose result the server gets instead.
    upload: Callable | None = None
    # The server acts, but its reply never arrives.
    is_lost: bool = False
    # A function of the request, in place of the reply's own.
    body: Callable | None = None
    # Over the reply's own; a function gets the header's true value, and None removes it.
    headers: dict = field(default_factory=dict)
    status: int | None = None
    # After this share of the body comes "close", "reset" or "stall".
    share: float = 1
    ending: str | None = None
    bytes_per_s: float = math.inf
    hits: int = 0
    lifted: threading.Event = field(default_factory=threading.Event)


class Proxy:
    """Serves while it is entered. Of the faults that choose a request, the oldest applies."""

    def __init__(self, upstream_port, tls_context=None):
        self.upstream_port = upstream_port
        self.port = None
        self._cleanup = contextlib.ExitStack()
        self._tls_context = tls_context
        self._listener = None
        self._acceptor = None
        self._lock = threading.Lock()  # Guards the three collections below.
        self._requests = []
        self._faults = []
        self._connections = set()

    def __enter__(self):
        self.port = self._cleanup.enter_context(refusing_port())
        self.heal()
        return self

    def __exit__(self, *_):
        with self._cleanup:
            self.cut()
            self._lift_faults()

    def endpoint(self, host=HOST):
        return f"{'https' if self._tls_context else 'http'}://{host}:{self.port}"

    def requests(self, when=anything):
        with self._lock:
            return [request for request in self._requests if when(request)]

    def uris(self, when=anything):
        return {request.uri for request in self.requests(when)}

    def body_bytes(self, when=anything):
        return sum(request.body_bytes for request in self.requests(when))

    def forget(self):
        """Empties the record."""
        with self._lock:
            self._requests.clear()

    def add(self, fault):
        with self._lock:
            self._faults.append(fault)
        return fault

    def fail(self, status, code, when=anything, times=math.inf, headers=None):
        """Answers with an S3 error, such as 503 "SlowDown"."""
        return self.add(Fault(when, times, error=(status, code), headers=headers or {}))

    def truncate(self, when=anything, times=math.inf):
        """Promises the whole body, sends half of it, and hangs up."""
        return self.add(Fault(when, times, share=0.5, ending="close"))

    def corrupt(self, when=anything, times=math.inf):
        """Flips a bit in the body of the request."""
        return self.add(Fault(when, times, upload=lambda body: body[:-1] + bytes([body[-1] ^ 1])))

    def lose_answer(self, when=anything, times=1):
        return self.add(Fault(when, times, is_lost=True))

    def stall(self, when=anything, times=math.inf):
        """Takes the request and says nothing until heal()."""
        return self.add(Fault(when, times, stall=True))

    def delay(self, delay_s, when=anything):
        """Holds each request back for so long."""
        return self.add(Fault(when, delay_s=delay_s))

    def slow(self, bytes_per_s, when=anything):
        """Caps the rate of each body."""
        return self.add(Fault(when, bytes_per_s=bytes_per_s))

    def cut(self):
        """Drops every connection and refuses new ones until heal()."""
        if self._listener:
            hang_up(self._listener)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
        with self._lock:
            for connection in self._connections:
                hang_up(connection)

    def heal(self):
        """Lifts every fault, lets stalled requests go on, and listens on the same port again."""
        self._lift_faults()
        if not self._listener:
            self._listener = socket.create_server((HOST, self.port), backlog=1024)
            self._acceptor = threading.Thread(target=self._accept, daemon=True)
            self._acceptor.start()

    def admit(self, request):
        """Records a request, and returns the fault that it is to suffer, perhaps an empty one."""
        with self._lock:
            self._requests.append(request)
            for fault in self._faults:
                if fault.hits < fault.times and fault.when(request):
                    fault.hits += 1
                    return fault
        return Fault()

    def _lift_faults(self):
        with self._lock:
            for fault in self._faults:
                fault.lifted.set()
            self._faults.clear()

    def _accept(self):
        with contextlib.suppress(OSError):  # cut() ends the loop by shutting the listener down.
            while True:
                connection, _ = self._listener.accept()
                with self._lock:
                    self._connections.add(connection)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        # Clients may hang up at any point, and the server behind may be stopped.
        with contextlib.suppress(OSError, http.client.HTTPException):
            # TLS takes over the socket that it wraps, and cut() still needs the original.
            stream = connection.dup()
            if self._tls_context:
                stream = self._tls_context.wrap_socket(stream, server_side=True)
            with stream:
                Relay(stream, (HOST, 0), self)
        with self._lock:
            self._connections.remove(connection)
            connection.close()


def hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def splice(one, other):
    """Carries bytes both ways until either side hangs up."""
    while ready := select.select([one, other], [], [], LONGEST_WAIT_S)[0]:
        if not (chunk := ready[0].recv(CHUNK_BYTES)):
            return
        (other if ready[0] is one else one).sendall(chunk)


def read_body(handler):
    """A request that its client broke off is dropped: a server would wait for the rest."""
    size = int(handler.headers.get("Content-Length", 0))
    body = handler.rfile.read(size)
    if len(body) < size:
        raise ConnectionError("the client hung up")
    return body


def tampered(headers, changes):
    for name, change in changes.items():
        true_value = headers.pop(name, None)
        value = change(true_value) if callable(change) else change
        if value is not None:
            headers[name] = value
    return headers


class Relay(BaseHTTPRequestHandler):
    """One client connection."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = read_body(self)
        target = self.path.removeprefix(f"http://{self.headers['Host']}")
        request = Request.parse(self.command, target, self.headers)
        fault = self.server.admit(request)
        fault.lifted.wait(LONGEST_WAIT_S if fault.stall else fault.delay_s)
        if fault.error:
            self.answer_with_error(request, fault)
            return

        upstream = http.client.HTTPConnection(HOST, self.server.upstream_port, LONGEST_WAIT_S)
        with contextlib.closing(upstream):
            upstream.putrequest(self.command, target, skip_host=True, skip_accept_encoding=True)
            for name, value in self.headers.items():
                upstream.putheader(name, value)
            upstream.endheaders(fault.upload(body) if fault.upload else body)
            response = upstream.getresponse()
            if fault.is_lost:
                response.read()
                # With no byte of a reply, curl would try again by itself, unseen by floefs.
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n")
                self.close_connection = True
            else:
                self.pass_on(request, response, fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def do_CONNECT(self):
        request = Request.parse(self.command, "/", self.headers)
        fault = self.server.admit(request)
        if fault.error:
            self.answer_with_error(request, fault)
            return
        self.close_connection = True
        with socket.create_connection((HOST, self.server.upstream_port)) as upstream:
            self.begin(request, 200, {})
            splice(self.connection, upstream)

    def answer_with_error(self, request, fault):
        status, code = fault.error
        body = f"<Error><Code>{code}</Code><Message>Injected fault</Message></Error>".encode()
        headers = {"Content-Type": "application/xml", "Content-Length": len(body)}
        self.begin(request, status, headers | fault.headers)
        if self.command != "HEAD":
            self.send_body(request, body)

    def pass_on(self, request, response, fault):
        headers = {
            name.title(): value
            for name, value in response.getheaders()
            if name.lower() not in ("connection", "transfer-encoding")
        }
        body = fault.body(request) if fault.body else None
        if body is None and response.length is None:
            body = response.read()
        if body is not None:
            headers["Content-Length"] = len(body)
        self.begin(request, fault.status or response.status, tampered(headers, fault.headers))

        read = response.read if body is None else io.BytesIO(body).read
        left = int((response.length if body is None else len(body)) * fault.share)
        while left > 0:
            chunk = read(min(left, CHUNK_BYTES))
            if not chunk:
                raise ConnectionError("the server hung up")
            fault.lifted.wait(len(chunk) / fault.bytes_per_s)
            self.send_body(request, chunk)
            left -= len(chunk)
        if fault.ending:
            self.break_off(fault)

    def break_off(self, fault):
        self.close_connection = True
        if fault.ending == "stall":
            fault.lifted.wait(LONGEST_WAIT_S)
        if fault.ending == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def begin(self, request, status, headers):
        request.status = status
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_body(self, request, chunk):
        request.body_bytes += len(chunk)
        self.wfile.write(chunk)

    def log_message(self, *_):
        """The record replaces the log."""
