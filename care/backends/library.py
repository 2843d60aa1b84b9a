"""Where a problem's tools look: in the run's corpus or server, or else in the generated world that it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock

from ..data import Entry, Problem
from ..errors import InputError
from .backends import NOTHING_TO_SEARCH, Backends
from .config import BackendConfig
from .documents import Document
from .pictures import Features

_WORLDS_KEPT = 4096


@dataclass(frozen=True)
class _World:
    """Known by the identity of its entries, which its problems share: hashing them would cost more than a search."""

    entries: tuple[Entry, ...]

    def __hash__(self) -> int:
        return id(self.entries)


class Library:
    def __init__(self, config: BackendConfig) -> None:
        self.config = config
        self.shared = Backends(config) if config.corpus or config.url or config.pictures else None
        self.has_pictures = not self.shared or self.shared.pictures is not None  # until `check` has seen the worlds
        self._of_world = lru_cache(_WORLDS_KEPT)(self._built)
        self._lock = Lock()  # a group's calls come together, and should not each build their world
        self._features: Features | None = None

    @property
    def fingerprints(self) -> dict[str, str]:
        """By config key. A world's entries are hashed with its problems."""
        return {f"backend.{key}": value for key, value in (self.shared.fingerprints if self.shared else {}).items()}

    def check(self, problems: Sequence[Problem]) -> None:
        if self.shared:
            return
        if lost := next((problem for problem in problems if not problem.library), None):
            raise InputError(f"{lost.origin}: {NOTHING_TO_SEARCH}")
        worlds = {_World(problem.library) for problem in problems}
        self.has_pictures = any(entry.picture for world in worlds for entry in world.entries)

    def reach(self) -> None:
        """So that a wrong address is known before the model loads."""
        if self.shared and self.config.url:
            self.shared.check()

    def index_pictures(self, features: Features, key: str) -> None:
        """The run's collection now, as in `PictureSearch.index`, and a world's when it is first searched."""
        self._features = features
        self._of_world.cache_clear()
        if self.shared:
            self.shared.index_pictures(features, key)

    def of(self, problem: Problem) -> Backends:
        if self.shared:
            return self.shared
        with self._lock:
            return self._of_world(_World(problem.library))

    def _built(self, world: _World) -> Backends:
        documents = [Document(entry.title, entry.text, entry.url) for entry in world.entries]
        pairs = zip(documents, world.entries, strict=True)
        pictures = [(document, entry.picture) for document, entry in pairs if entry.picture]
        backends = Backends(self.config, documents, pictures or None)
        if self._features:
            backends.index_pictures(self._features)
        return backends
