"""Web pages as text. A model chooses the URL, so nothing is opened but public addresses on the web's own ports."""

import ipaddress
import json
import string
import subprocess
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, urljoin

from ..data.extras import require
from ..errors import BackendDown, ToolError
from .documents import Document
from .transport import PORTS, Failure, Resolver, Target, Transport, content, system_resolver
from .words import plain

MAX_REDIRECTS = 5
_KEPT_PAGES = 128  # so that turning a page, or finding in it, does not fetch it again
_REDIRECTS = (301, 302, 303, 307, 308)
_HTML = ("text/html", "application/xhtml+xml")
_PLAIN = ("application/json", "application/xml")  # and text/*
_CONVERTER = Path(__file__).with_name("page_text.py")

_NAT64, _UNICAST = ipaddress.IPv6Network("64:ff9b::/96"), ipaddress.IPv6Network("2000::/3")
# `is_global` passes these, in some versions of Python or in all: the IETF's protocol assignments (Teredo among them),
# 6to4 and its relays, documentation, and the address at which an Azure machine reaches its host.
_SPECIAL = [
    ipaddress.ip_network(network)
    for network in ("192.0.0.0/24", "2001::/23", "2002::/16", "192.88.99.0/24", "3fff::/20", "168.63.129.16/32")
]


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if ip.ipv4_mapped or ip in _NAT64:
            ip = ipaddress.IPv4Address(ip.packed[-4:])
        elif ip not in _UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _SPECIAL)


class Web:
    def __init__(
        self,
        timeout: float,
        max_bytes: int,
        resolve: Resolver = system_resolver,
        is_allowed: Callable[[str], bool] = is_public,
    ) -> None:
        """`timeout` is for the whole of a page: look-ups, redirects, the last byte, and making text of it."""
        self.timeout, self.max_bytes, self._is_allowed = timeout, max_bytes, is_allowed
        self._transport, self._fetch = Transport(resolve), lru_cache(_KEPT_PAGES)(self._fetched)
        for module in ("html_text", "lxml.html", "w3lib.encoding"):  # what `_CONVERTER` imports
            require(module, extra="search")

    def page(self, url: str) -> Document:
        """It keeps the URL that was asked for, which is the one that the model will cite."""
        try:
            return Document(*self._fetch(url.partition("#")[0]), url)
        except Failure as failure:
            raise ToolError(f"the page {failure}") from None

    def _fetched(self, url: str) -> tuple[str, str]:
        deadline = time.monotonic() + self.timeout
        for _ in range(MAX_REDIRECTS + 1):
            target = self._transport.target(url)
            addresses = self._transport.addresses(target, deadline)
            if not all(self._is_allowed(address) for address, _ in addresses):
                raise Failure("is not at a public address")
            if target.port not in PORTS.values():  # on other ports, a cluster's public addresses serve its own people
                raise Failure("is not on port 80 or 443")
            with self._transport.response(target, addresses, deadline) as response:
                if response.status in _REDIRECTS and (location := response.headers.get("Location")):
                    url = _redirected(target, location)
                    continue
                if response.status != 200:
                    raise Failure(f"answered {response.status}")
                kind = response.headers.get("Content-Type", _HTML[0])
                media = kind.partition(";")[0].strip().lower()
                if not media.startswith("text/") and media not in _HTML + _PLAIN:
                    raise Failure("is neither HTML nor plain text")
                body = content(response, self.max_bytes)
            return _converted(body, "html" if media in _HTML else "plain", kind, deadline)
        raise Failure(f"redirects more than {MAX_REDIRECTS} times")


def _converted(body: bytes, form: str, kind: str, deadline: float) -> tuple[str, str]:
    """In a session of its own, so that a signal which asks the run to save does not fail the page."""
    command = [sys.executable, "-P", str(_CONVERTER), form, plain(kind[:200])]
    try:
        done = subprocess.run(
            command, input=body, capture_output=True, timeout=deadline - time.monotonic(), start_new_session=True
        )
    except subprocess.TimeoutExpired:
        raise Failure("could not be read in time") from None
    except OSError as error:
        raise BackendDown(f"cannot start the process that reads a web page: {error}") from None
    if done.returncode:
        raise Failure("could not be read")
    title, text = json.loads(done.stdout)
    return title, text


def _redirected(target: Target, location: str) -> str:
    """Headers are read as Latin-1, so that gives the server's own bytes back."""
    return urljoin(target.url, quote(location.strip(), safe=string.punctuation, encoding="latin-1"))
