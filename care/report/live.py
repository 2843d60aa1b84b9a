"""The report of a run in progress. Nothing that goes wrong here reaches the run."""

import time
from pathlib import Path

from ..console import warn
from ..run_files import REPORT
from .page import write_page
from .runs import Run
from .sections import run_page

_REST = 100  # times as long as the last refresh took, which holds refreshing to 1% of a run


class LiveReport:
    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / REPORT
        self._next = 0.0
        self._has_warned = False

    def refresh_if_rested(self) -> None:
        if time.monotonic() >= self._next:
            self.refresh()

    def refresh(self) -> None:
        started = time.monotonic()
        try:
            write_page(run_page(Run(self.folder)), self.file)
        except Exception as error:
            if not self._has_warned:
                self._has_warned = True
                warn(f"{self.file} could not be written, which `care-report` can make up for: {error}")
        self._next = time.monotonic() + _REST * (time.monotonic() - started)
