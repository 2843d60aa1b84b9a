"""Calls run in threads, a limited number at once and each for a limited time.

Python cannot end a thread. One that takes too long is left behind, and being a daemon it does not delay the exit.
"""

import time
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any

from .errors import BackendDown, ToolError
from .record import Part
from .tools import AgentConfig, Outage

type Outcome = list[Part] | ToolError
_Job = Callable[[], bool]  # false if its thread has been given up
_NAP = 0.05  # seconds. The watcher ends this soon after the last call


@dataclass(eq=False)
class _Call:
    tool: str
    work: Callable[[], list[Part]]
    then: Callable[[Outcome], Any]
    future: Future[Any]


class Calls:
    def __init__(self, limits: AgentConfig) -> None:
        self.limits, self._lock, self._threads = limits, Lock(), _Threads(limits.threads)
        self._deadlines: dict[_Call, float] = {}  # of the calls that run, the earliest first
        self._is_watched = False
        self._outages: Counter[str] = Counter()  # by tool, since its last result

    def start[T](self, tool: str, work: Callable[[], list[Part]], then: Callable[[Outcome], T]) -> Future[T]:
        """What `then` makes of the outcome. While it waits for a thread, it can be cancelled, and uses no time up."""
        call = _Call(tool, work, then, Future())
        self._threads.submit(partial(self._run, call))
        return call.future

    def _run(self, call: _Call) -> bool:
        if not call.future.set_running_or_notify_cancel():
            return True
        try:  # also for a thread that the system refuses
            with self._lock:
                self._deadlines[call] = time.monotonic() + self.limits.call_seconds
                if not self._is_watched:
                    Thread(target=self._watch, daemon=True).start()
                    self._is_watched = True
            parts = call.work()
        except BaseException as error:
            return self._end(call, error)
        return self._end(call, parts)

    def _watch(self) -> None:
        while True:
            with self._lock:
                if not self._deadlines:
                    self._is_watched = False
                    return
                call, deadline = next(iter(self._deadlines.items()))
            if (left := deadline - time.monotonic()) > 0:
                time.sleep(min(left, _NAP))
            else:
                self._end(call, Outage("the call took too long"), is_left_behind=True)

    def _end(self, call: _Call, outcome: list[Part] | BaseException, is_left_behind: bool = False) -> bool:
        """False if it has ended already. So what a tool returns after its time is up gets no further."""
        with self._lock:
            if self._deadlines.pop(call, None) is None:
                return False
            if isinstance(outcome, list):  # a call that a tool turns down may never have reached what it depends on
                self._outages[call.tool] = 0
            outages = self._outages[call.tool] = self._outages[call.tool] + isinstance(outcome, Outage)
        try:
            if is_left_behind:
                self._threads.add()
            if isinstance(outcome, Outage) and outages >= self.limits.max_outages:
                raise BackendDown(
                    f"the tool {call.tool} has not answered {outages} calls in a row (the last: {outcome}). "
                    "If what it depends on is up, raise agent.call_seconds or agent.max_outages"
                )
            if not isinstance(outcome, list | ToolError):
                raise outcome
            call.future.set_result(call.then(outcome))
        except BaseException as error:
            call.future.set_exception(error)
        return True


class _Threads:
    """They are used again, since a new one costs more than a local search. The standard pool's are no daemons."""

    def __init__(self, most: int) -> None:
        self._unstarted, self._jobs = most, SimpleQueue[_Job | None]()
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def submit(self, job: _Job) -> None:
        self._jobs.put(job)
        if self._unstarted > 0:
            self._unstarted -= 1
            self.add()

    def add(self) -> None:
        Thread(target=_serve, args=(self._jobs,), daemon=True).start()


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        if not job():
            return
        del job  # it holds an episode, and through that the pool
    jobs.put(None)  # for the next thread
