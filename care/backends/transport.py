"""One HTTP request, to an address that the caller has looked up, within a deadline for the whole of it.

urllib3 speaks the protocol over a socket that we connect. Its pools are not used, so nothing looks a name up again,
follows a redirect, or reads a proxy, a cookie or a .netrc.
"""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

from ..data.extras import require

type Address = tuple[str, int]  # an IP address and a port
type Resolver = Callable[[str, int], list[Address]]
PORTS = {"http": 80, "https": 443}
_HEADERS = {"User-Agent": "care-rl", "Accept-Encoding": "gzip", "Connection": "close"}
_ENCODINGS = ("identity", "gzip", "x-gzip", "deflate")
_PATIENCE = 3  # seconds for one address of a host that has another


class Failure(Exception):
    """The message goes on from the name of the server or the page."""


class Target(NamedTuple):
    scheme: str
    host: str
    port: int
    authority: str  # for the Host header
    path: str  # with the query

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


def system_resolver(host: str, port: int) -> list[Address]:
    return [(str(found[4][0]), port) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


class Transport:
    def __init__(self, resolve: Resolver = system_resolver) -> None:
        self._urllib3, self._resolve = require("urllib3", extra="search"), resolve

    def target(self, url: str) -> Target:
        """With whatever could break out of the request line percent-encoded."""
        try:
            parts = self._urllib3.util.parse_url(url)
        except ValueError:
            raise Failure("is not a valid URL") from None
        if parts.scheme not in PORTS or not parts.host:
            raise Failure("does not start with http:// or https:// and a host")
        if parts.auth is not None:
            raise Failure("holds a user or a password, which are never sent")
        port = PORTS[parts.scheme] if parts.port is None else parts.port
        return Target(parts.scheme, parts.host.strip("[]"), port, parts.netloc, parts.request_uri)

    def addresses(self, target: Target, deadline: float) -> list[Address]:
        """The system's look-up takes no time-out, so a slow one is left behind in its thread."""
        found: Future[list[Address]] = Future()

        def look_up() -> None:
            try:
                found.set_result(self._resolve(target.host, target.port))
            except Exception as error:
                found.set_exception(error)

        threading.Thread(target=look_up, daemon=True).start()
        with self._failing(deadline):
            return found.result(_left(deadline))

    @contextmanager
    def response(
        self, target: Target, addresses: list[Address], deadline: float, body: bytes | None = None, kind: str = ""
    ) -> Iterator[Any]:
        """To a GET, or to a POST of a `body` of that media `kind`. Nothing but its headers has been read."""
        headers = _HEADERS | {"Host": target.authority} | ({"Content-Type": kind} if kind else {})
        with self._failing(deadline), ExitStack() as stack:
            channel = stack.enter_context(_connected(addresses, deadline))
            stack.enter_context(_hung_up_at(deadline, channel))
            if target.scheme == "https":
                channel = stack.enter_context(self._tls.wrap_socket(channel, server_hostname=target.host.rstrip(".")))
            connection = self._urllib3.connection.HTTPConnection(target.host, target.port, timeout=_left(deadline))
            connection.sock, connection.auto_open = channel, False  # it may never connect by itself
            connection.request("GET" if body is None else "POST", target.path, body, headers, preload_content=False)
            yield stack.enter_context(connection.getresponse())
            _left(deadline)  # a body that ends when the connection does looks whole after we hang up

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    @contextmanager
    def _failing(self, deadline: float) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, http.client.HTTPException, self._urllib3.exceptions.HTTPError) as error:
            if isinstance(error, TimeoutError) or time.monotonic() >= deadline:
                raise Failure("did not answer in time") from None
            if isinstance(error, OSError):
                raise Failure(f"cannot be reached: {error.strerror or 'the connection was closed'}") from None
            raise Failure("has a malformed name, or sent a malformed or unfinished reply") from None


def content(response: Any, limit: int) -> bytes:
    """The limit is on what it decompresses to, and no more than that is ever held."""
    if response.headers.get("Content-Encoding", "identity").lower() not in _ENCODINGS:
        raise Failure("is compressed in a way that is not read")
    if len(body := response.read(limit + 1)) > limit:
        raise Failure(f"is over the limit of {limit:,} bytes")
    return body


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _connected(addresses: list[Address], deadline: float) -> socket.socket:
    """To the first that answers."""
    for address in addresses[:-1]:
        with suppress(OSError):
            channel = socket.create_connection(address, min(_left(deadline), _PATIENCE))
            channel.settimeout(None)
            return channel
    if not addresses:
        raise Failure("has no address")
    return socket.create_connection(addresses[-1], _left(deadline))


@contextmanager
def _hung_up_at(deadline: float, channel: socket.socket) -> Iterator[None]:
    """A socket's own time-out starts again with every byte, so a server that drips would never meet it."""

    def hang_up() -> None:
        with suppress(OSError):
            twin.shutdown(socket.SHUT_RDWR)

    with channel.dup() as twin:  # TLS takes the original over
        timer = threading.Timer(_left(deadline), hang_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
