"""Text and pictures in, text out: from a local frozen model, or from an OpenAI-compatible endpoint.

A reply that cannot be understood is counted. No reply at all is a `JudgeError`, and never a verdict.
"""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from PIL import Image

from .console import warn
from .data import Problem, load_image
from .data.images import pixel_hash
from .data.problem import ImageSource
from .errors import PromptTooLong
from .judge_config import JudgeConfig, JudgeError, JudgeRefusal
from .judge_endpoint import PROMPT, Endpoint
from .judge_text import comparison, read_text, read_yes_no

if TYPE_CHECKING:
    from .distributed import World
    from .policy import Policy


@dataclass(frozen=True)
class Query:
    text: str
    images: tuple[ImageSource, ...] = ()  # they come first, unless an `<image>` in the text places each


@dataclass
class Counts:
    asked: int = 0  # every query, whatever answered it
    cached: int = 0  # those answered from the cache, or by an equal query of the same call
    unreadable: int = 0


class Judge:
    """Each rank has its own, and no call is a collective. Ranks may share the cache's folder. A tool may call it."""

    def __init__(self, config: JudgeConfig, cache_folder: Path | None, world: World | None = None) -> None:
        if config.model is None:
            raise JudgeError("this needs a judge: set judge.model, and judge.url too if it is served")
        self.config, self.world, self.counts = config, world, Counts()
        self._cache = _Cache(cache_folder)
        self._endpoint = Endpoint(config) if config.url else None
        self._turn = nullcontext() if config.url else Lock()  # a local model serves one thread at a time
        # A local folder may be trained further under the same name.
        weights = [] if config.url else sorted(Path(config.model).expanduser().glob("*.safetensors"))
        self._identity = [config.model, bool(config.url), config.max_tokens, [w.stat().st_mtime_ns for w in weights]]

    def ask(self, queries: Sequence[Query | str]) -> list[str]:
        """The greedy reply to each query, in order. A blank one is counted as unreadable."""
        return [reply or "" for reply in self.verdicts(queries, read_text)]

    def agrees(self, cases: Sequence[tuple[Problem, str]]) -> list[bool | None]:
        """Whether each extracted answer says what its problem's gold says; None where the verdict was unreadable."""
        queries = {index: query for index, case in enumerate(cases) if (query := comparison(*case))}
        verdicts = dict(zip(queries, self.verdicts(list(queries.values()), read_yes_no), strict=True))
        return [verdicts.get(index, False) for index in range(len(cases))]

    def verdicts[T](self, queries: Sequence[Query | str], read: Callable[[str], T | None]) -> list[T | None]:
        """What `read` makes of each reply. Where that is None, the reply is counted, and asked for again next time."""
        problems = [self._problem(Query(query) if isinstance(query, str) else query) for query in queries]
        with self._turn:
            return self._verdicts(problems, read)

    def despite_refusals[T](self, queries: Sequence[Query], read: Callable[[str], T | None]) -> list[T | None]:
        """As `verdicts`, but a refused query is unreadable, so that no one row or episode can stop a run for good."""
        try:
            return self.verdicts(queries, read)
        except JudgeRefusal as refusal:
            if half := len(queries) // 2:
                return self.despite_refusals(queries[:half], read) + self.despite_refusals(queries[half:], read)
            # Never cached, and counted in its place. If this is refused too, so would all be: that is a wrong setup.
            blanks = (partial(Image.new, "RGB", (56, 56)),) * len(queries[0].images)
            self.verdicts([Query("Say yes.", blanks)], lambda _: None)
            warn(f"the judge refused a query, which counts as unreadable: {refusal}")
            return [None]

    def _verdicts[T](self, problems: list[Problem], read: Callable[[str], T | None]) -> list[T | None]:
        found: dict[str, T | None] = {}
        missing = []
        for key, problem in {problem.id: problem for problem in problems}.items():
            reply = self._cache.get(key)
            found[key] = None if reply is None else read(reply)
            if found[key] is None:
                missing.append(problem)

        def receive(problem: Problem, reply: str) -> None:
            found[problem.id] = read(reply)
            if found[problem.id] is not None:
                self._cache.put(problem.id, reply)

        if missing:
            (self._endpoint.ask if self._endpoint else self._ask_locally)(missing, receive)
        verdicts = [found[problem.id] for problem in problems]
        self.counts.asked += len(problems)
        self.counts.cached += len(problems) - len(missing)
        self.counts.unreadable += sum(verdict is None for verdict in verdicts)
        return verdicts

    def _problem(self, query: Query) -> Problem:
        """Its id is its key in the cache."""
        origin = "a query to the judge"
        text = query.text.encode(errors="replace").decode()  # half a surrogate pair cannot be sent
        images = [load_image(source, origin) for source in query.images]
        pictures = [(image.size, pixel_hash(image, label="").hex()) for image in images]
        key = hashlib.sha256(json.dumps([self._identity, text, pictures]).encode()).hexdigest()
        return Problem(key, text, "", tuple(query.images), origin=origin)

    def _ask_locally(self, problems: list[Problem], receive: Callable[[Problem, str], None]) -> None:
        import torch

        try:  # a tool may ask from its own thread, whose current GPU is the first
            with torch.accelerator.device_index(self.world.device.index if self.world else None):
                for index, (answer,) in self._policy.answers(problems):
                    receive(problems[index], answer.text)
        except PromptTooLong as error:
            raise JudgeRefusal(str(error)) from None

    @cached_property
    def _policy(self) -> Policy:
        # These bring in torch and transformers, which an endpoint's user should not wait for.
        import torch

        from .config import MemoryConfig
        from .distributed import World
        from .inference import frozen_policy
        from .model.source import locate

        world = self.world or World(device=torch.device("cuda" if torch.cuda.is_available() else "cpu"))
        return frozen_policy(locate(str(self.config.model)), PROMPT, MemoryConfig(), self.config.max_tokens, world)


class _Cache:
    """A file for each reply, renamed into place: ranks need no lock, and a kill leaves nothing half written."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def get(self, key: str) -> str | None:
        try:
            reply = json.loads(_file(self.folder, key).read_bytes())["reply"] if self.folder else None
        except (OSError, ValueError, KeyError, TypeError):  # never asked, or damaged
            return None
        return reply if isinstance(reply, str) else None

    def put(self, key: str, reply: str) -> None:
        if self.folder is None:
            return
        file = _file(self.folder, key)
        draft = file.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps({"reply": reply}))
            draft.replace(file)
        except OSError as error:
            raise JudgeError(f"{self.folder}: cannot save the judge's replies: {error.strerror}") from None


def _file(folder: Path, key: str) -> Path:
    return folder / key[:2] / f"{key}.json"
