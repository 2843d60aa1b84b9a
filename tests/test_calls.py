"""The threads that run tools' calls. Episodes test the rest."""

from itertools import count
from threading import Event, Thread

import pytest

from care.calls import Calls
from care.tools import AgentConfig


@pytest.mark.parametrize("allowed", [1, 2], ids=["the watcher", "a replacement"])
def test_a_thread_that_the_system_refuses_is_an_error_and_no_hang(allowed, monkeypatch):
    started, over = count(), Event()

    class Scarce(Thread):
        def start(self):
            if next(started) >= allowed:
                raise RuntimeError("can't start new thread")
            super().start()

    monkeypatch.setattr("care.calls.Thread", Scarce)
    future = Calls(AgentConfig(threads=1, call_seconds=0.01)).start("wait", lambda: over.wait() and [], str)
    try:
        assert isinstance(future.exception(timeout=10), RuntimeError)
    finally:
        over.set()
