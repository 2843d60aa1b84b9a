"""Calls run in threads, a limited number at once and each for a limited time.

Python cannot end a thread. One that takes too long is left behind, and being a daemon it does not delay the exit.
"""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from threading import Lock, Semaphore, Thread
from typing import TypeVar

from .errors import BackendDown, ToolError
from .tools import AgentConfig, Outage

T = TypeVar("T")


class Calls:
    def __init__(self, limits: AgentConfig) -> None:
        self.limits, self._slots, self._lock = limits, Semaphore(limits.threads), Lock()
        self._outages: Counter[str] = Counter()  # by tool, since its last answer

    def start(self, work: Callable[[], T]) -> Future[T]:
        """It can be cancelled for as long as it waits for its turn."""
        future: Future[T] = Future()

        def when_free() -> None:
            with self._slots:
                _fulfil(future, work)

        Thread(target=when_free, daemon=True).start()
        return future

    def timed(self, tool: str, work: Callable[[], T]) -> T:
        """Inside `start`, so that the wait for a thread does not count."""
        future: Future[T] = Future()
        thread = Thread(target=_fulfil, args=(future, work), daemon=True, name=f"tool {tool}")
        thread.start()
        thread.join(self.limits.call_seconds)
        error = future.exception() if future.done() else Outage("the call took too long")
        with self._lock:
            outages = self._outages[tool] = self._outages[tool] + 1 if isinstance(error, Outage) else 0
        if outages >= self.limits.max_outages:
            raise BackendDown(
                f"the tool {tool} has not answered {outages} calls in a row (the last: {error}). "
                "If what it depends on is up, raise agent.call_seconds or agent.max_outages"
            )
        if isinstance(error, ToolError):
            raise error
        return future.result()


def _fulfil(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
