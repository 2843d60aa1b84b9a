"""A thread on each rank that hears from the others between collectives, through the job's store.

A collective's own time-out must outlast the longest generation, so it is too slow to find a machine that has gone
silent. Nor can a collective tell a rank that is generating that the others have failed and wait for it.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

BEAT_SECONDS = 1.0
SILENT_BEATS = 180  # counted and not timed, so that a job that is suspended as a whole wakes up unharmed
_LEFT = -(1 << 40)


class Pulse:
    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.store, self.rank, self.neighbour = store, rank, (rank + 1) % size
        self._gathers = 0  # how many this rank has joined
        self._failed_in = 0  # the gather to which some rank brought an error
        self._heard = 0  # the neighbour's count of beats
        self._ended = threading.Event()
        # A call to a store that has vanished may block, so another thread counts the silence.
        self._talker = threading.Thread(target=self._talk, args=(store.clone(),), daemon=True)
        self._talker.start()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_awaited(self) -> bool:
        """Whether a rank waits in the next gather with an error."""
        return self._failed_in == self._gathers + 1

    def enter_gather(self, has_failed: bool) -> None:
        self._gathers += 1
        if has_failed:
            with suppress(RuntimeError):  # with no store, the others find out when they reach the gather
                self.store.set("care/failed_in", str(self._gathers))

    def end(self) -> None:
        self._ended.set()
        self._talker.join(BEAT_SECONDS)

    def _talk(self, store: Any) -> None:
        try:
            while not self._ended.wait(BEAT_SECONDS):
                store.add(f"care/pulse/{self.rank}", 1)
                self._heard = store.add(f"care/pulse/{self.neighbour}", 0)
                self._failed_in = store.add("care/failed_in", 0)
            store.add(f"care/pulse/{self.rank}", _LEFT)
        except RuntimeError:  # torchrun was killed, or its node is gone. Save, if the other ranks are still there
            if not self._ended.is_set() and self._heard >= 0:
                os.kill(os.getpid(), signal.SIGTERM)

    def _listen(self) -> None:
        silent, before = 0, self._heard
        while not self._ended.wait(BEAT_SECONDS):
            silent, before = silent + 1 if self._heard == before >= 0 else 0, self._heard
            if silent >= SILENT_BEATS:
                print(
                    f"error: rank {self.rank} has not heard from rank {self.neighbour} for "
                    f"{SILENT_BEATS * BEAT_SECONDS:g} seconds. The same command goes on from what was last saved",
                    file=sys.stderr,
                    flush=True,
                )
                os._exit(1)  # the main thread is in a collective, which nothing interrupts
