"""A signal is noted, and the run acts on it where it can drop its step and save."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .errors import Stopped

_ECHO_SECONDS = 0.2  # a wrapper such as `timeout` or `uv run` may deliver one Ctrl-C twice


class Stop:
    def __init__(self) -> None:
        self._signal = 0
        self._ctrl_c: float | None = None  # when it was first pressed
        self._is_waiting = False

    def check(self) -> None:
        if self._signal:
            raise Stopped(self._signal)

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]  # Slurm can warn with the last
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For code that will not call `check`, such as a wait for a judge. It must make no collective."""
        try:
            self._is_waiting = True
            self.check()
            yield
        finally:
            self._is_waiting = False
        self.check()  # in case the block swallowed it

    def _receive(self, number: int, frame: object) -> None:
        # torchrun passes a second Ctrl-C on as SIGTERM. Two SIGTERMs mean nothing: Slurm sends one, and torchrun one.
        is_again = self._ctrl_c is not None and time.monotonic() - self._ctrl_c > _ECHO_SECONDS
        if is_again and number in (signal.SIGINT, signal.SIGTERM):
            _tell("stopped at once. The same command goes on from what was last saved")
            os._exit(128 + signal.SIGINT)
        if number == signal.SIGINT and self._ctrl_c is None:
            self._ctrl_c = time.monotonic()
            _tell("\nsaving the last completed step; press Ctrl-C again to stop without it")
        self._signal = self._signal or number
        if self._is_waiting:
            self._is_waiting = False
            self.check()


def _tell(text: str) -> None:
    """Past Python's buffers, which the interrupted code may be holding."""
    if os.environ.get("LOCAL_RANK", "0") == "0":
        with suppress(OSError):
            os.write(2, f"{text}\n".encode())
