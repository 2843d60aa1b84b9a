"""An eval folder: the results, and the replies that were decoded so far."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, writing
from ..files import json_lines, read_object, write_text

SUMMARY, PREDICTIONS = "summary.json", "predictions.jsonl"
type Json = dict[str, Any]
type Decoded = list[tuple[Any, ...]]  # each sample's text and whether it was cut off; for an agent, also its `Played`

# What makes two evaluations the same. Paths are not among them: files may move.
_IDENTITY = ("weights_hash", "prompt", "decoding", "method", "agent", "backend", "scoring", "data_hash", "scorer")


class EvalFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def check(self, setups: Mapping[str, Json]) -> None:
        """The same evaluation may be run again into its folder; another would destroy its results."""
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        if not (self.path / SUMMARY).exists() and not (self.path / PREDICTIONS).exists():
            return
        earlier = {name: entry for name, entry in read_summary(self.path).items() if "scorer" in entry}
        if earlier.keys() != setups.keys():
            raise self._taken("results", f"it has {', '.join(earlier) or 'files that eval.py did not write'}")
        for name, setup in setups.items():
            self._same(earlier[name], setup, "results")

    def write(self, setups: Mapping[str, Json], summary: Json, predictions: Iterable[Json]) -> None:
        self.check(setups)  # another job may have finished here meanwhile
        with writing(self.path):  # the summary goes first: it says whose folder this is
            write_text(self.path / SUMMARY, json.dumps(summary, indent=2) + "\n")
            write_text(self.path / PREDICTIONS, json_lines(predictions))

    def add(self, name: str, text: str) -> None:
        file = self.path / name
        with writing(self.path):
            if file.exists() and file.read_bytes() != text.encode():
                raise self._taken("results", f"its {name} differs")
            write_text(file, text)

    def replies(self, setup: Json) -> dict[str, Decoded]:
        """What any rank of any attempt has decoded, by the hash of its problem."""
        found: dict[str, Decoded] = {}
        for file in sorted(self.path.glob("replies/*.jsonl")):
            for line in file.read_bytes().splitlines():
                try:
                    record = json.loads(line)
                except ValueError:  # torn by a kill; its problem is decoded again
                    continue
                if "problem" in record:
                    found.setdefault(record["problem"], record["replies"])
                else:
                    self._same(record, setup, "replies")
        return found

    def recorder(self, setup: Json) -> Callable[[str, Decoded], None]:
        """Each process has a file of its own, so none needs a lock and none appends to a torn line."""
        file = self.path / "replies" / f"{uuid.uuid4().hex}.jsonl"
        heading = [setup]  # written with the first reply: an attempt that decodes nothing does not claim the folder

        def record(problem: str, replies: Decoded) -> None:
            with writing(self.path), file.open("a") as stream:
                stream.write(json_lines([*heading, {"problem": problem, "replies": replies}]))
            heading.clear()

        with writing(self.path):
            file.parent.mkdir(exist_ok=True)
        return record

    def _same(self, earlier: Json, setup: Json, what: str) -> None:
        for key in _IDENTITY:
            old, new = earlier.get(key), json.loads(json.dumps(setup.get(key)))
            if old != new:
                if isinstance(old, dict) and isinstance(new, dict):
                    key += "." + next(name for name in [*old, *new] if old.get(name, ...) != new.get(name, ...))
                raise self._taken(what, f"its {key} differs")

    def _taken(self, what: str, cause: str) -> InputError:
        return InputError(f"--out: {self.path} holds the {what} of another evaluation ({cause}); choose another folder")


def read_summary(folder: Path) -> dict[str, Json]:
    """Empty, unless the folder has a summary of ours."""
    summary = read_object(folder / SUMMARY)
    return summary if all(isinstance(entry, dict) for entry in summary.values()) else {}


def hash_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
