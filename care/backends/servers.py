"""Text search by a server of the user's: Search-R1's retriever, or SearXNG. An outage is never an empty result."""

import json
import random
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from ..data import RowError
from ..data.fields import Fields
from ..data.row import Row
from ..errors import BackendDown
from .documents import Document, Hit, document_of
from .transport import Failure, Transport, content

FIRST_WAIT = 1.0  # seconds before the first retry; it doubles with each
_LONGEST_WAIT = 60
_MAX_REPLY = 256 << 20  # bytes
_ALWAYS_FOUND = "wikipedia"
_OPERATOR = re.compile(r"(?<!\S)[!:<]+")  # SearXNG's, which choose engines, a language, a time-out or a redirect


class _Server:
    name: str
    route: str
    hints: dict[int, str]  # by status

    def __init__(self, url: str, timeout: float, retries: int) -> None:
        """`url` may have the route or leave it out. `timeout` is for one attempt, to its last byte."""
        self.url = url.rstrip("/").removesuffix(self.route) + self.route
        self.timeout, self.retries, self._transport = timeout, retries, Transport()
        try:
            self._target = self._transport.target(self.url)
        except Failure as failure:
            raise BackendDown(f"the address of {self.name} {failure}") from None

    def _retried[T](self, attempt: Callable[[], T]) -> T:
        for number in range(self.retries + 1):
            try:
                return attempt()
            except Failure as failure:
                cause = str(failure)
                wait = max(
                    getattr(failure, "retry_after", 0), FIRST_WAIT * 2**number * random.SystemRandom().uniform(1, 1.5)
                )
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError, RowError):
                raise self._down(f"sent something that is not a reply of {self.route}") from None
            if number < self.retries:
                time.sleep(min(wait, _LONGEST_WAIT))
        raise self._down(f"{cause} (timeout={self.timeout:g}, retries={self.retries})")

    def _post(self, body: str, kind: str) -> Any:
        deadline = time.monotonic() + self.timeout
        addresses = self._transport.addresses(self._target, deadline)
        with self._transport.response(self._target, addresses, deadline, body.encode(), kind) as response:
            if (status := response.status) != 200:
                cause = f"answered {status}{self.hints.get(status, '')}"
                may_pass = status in (408, 429) or status >= 500
                raise _Busy(cause, response.headers.get("Retry-After", "")) if may_pass else self._down(cause)
            reply = content(response, _MAX_REPLY)
        return json.loads(reply)

    def _down(self, cause: str) -> BackendDown:
        return BackendDown(f"{self.name} at {self.url} {cause}")


class _Busy(Failure):
    def __init__(self, cause: str, retry_after: str) -> None:
        super().__init__(cause)
        self.retry_after = float(retry_after) if retry_after.isdecimal() else 0


class Retriever(_Server):
    """One request is in flight at a time. The queries that come meanwhile go as the next batch, as its index likes."""

    name, route = "the retriever", "/retrieve"
    hints = {404: " (is it Search-R1's retrieval server?)"}  # noqa: RUF012

    def __init__(self, url: str, timeout: float, retries: int) -> None:
        super().__init__(url, timeout, retries)
        self._waiting: list[tuple[str, int, Future[list[Hit]]]] = []
        self._changed, self._is_asking = threading.Condition(), False

    def search(self, query: str, count: int) -> list[Hit]:
        mine: Future[list[Hit]] = Future()
        with self._changed:
            self._waiting.append((query, count, mine))
            self._changed.wait_for(lambda: mine.done() or not self._is_asking)
            if mine.done():
                return mine.result()
            batch, self._waiting, self._is_asking = self._waiting, [], True
        queries, most = list(dict.fromkeys(query for query, _, _ in batch)), max(count for _, count, _ in batch)
        try:
            found = self._retried(lambda: self._ask(queries, most))
            for asked, wanted, future in batch:
                future.set_result(found[asked][:wanted])
        except BaseException as error:
            for _, _, future in batch:
                if not future.done():
                    future.set_exception(error)
        finally:
            with self._changed:
                self._is_asking = False
                self._changed.notify_all()
        return mine.result()

    def _ask(self, queries: list[str], count: int) -> dict[str, list[Hit]]:
        reply = self._post(json.dumps({"queries": queries, "topk": count, "return_scores": True}), "application/json")
        return {query: [*map(_passage, found)] for query, found in zip(queries, reply["result"], strict=True)}


def _passage(found: dict[str, Any]) -> Hit:
    return _hit(document_of(Fields(Row("", found["document"], Path())), may_be_blank=True), found)


def _hit(document: Document, found: dict[str, Any]) -> Hit:
    return document.hit(float(found.get("score") or 0))


class SearXNG(_Server):
    name, route = "SearXNG", "/search"
    hints = {  # noqa: RUF012
        403: " (add json to search.formats in its settings.yml)",
        429: " (its limiter turns programs away; set server.limiter to false in its settings.yml)",
    }

    def search(self, query: str, count: int) -> list[Hit]:
        text = " ".join(_OPERATOR.sub("", query).split())
        return self._retried(lambda: self._trusted_hits(text))[:count] if text else []

    def _trusted_hits(self, query: str) -> list[Hit]:
        """It answers 200 even when every engine has blocked it, and most instances always have one that fails.

        So where nothing is found and some engine failed, a second query tells whether any works.
        """
        hits, failed = self._ask(query)
        if not hits and failed and not self._ask(_ALWAYS_FOUND)[0]:
            raise Failure(f"gets nothing from its engines: {str(failed)[:300]!a}")
        return hits

    def _ask(self, query: str) -> tuple[list[Hit], Any]:
        reply = self._post(urlencode({"q": query, "format": "json"}), "application/x-www-form-urlencoded")
        hits = [
            _hit(Document(*(found.get(name) or "" for name in ("title", "content", "url"))), found)
            for found in reply["results"]
            if found.get("url")
        ]
        return hits, reply.get("unresponsive_engines")
