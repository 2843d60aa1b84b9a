"""What eval folders hold, and which run trained the model that they scored."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..run_files import CHECKPOINTS, MODEL, Json
from .runs import Run, is_run

_SUMMARY = "summary.json"


@dataclass(frozen=True)
class Score:
    """One model on one benchmark."""

    folder: Path
    benchmark: str
    model: str
    figures: Json  # its entry in summary.json

    @property
    def setup(self) -> Json:
        """What scores must have in common to be averaged. The hash of saved replies covers the replies too."""
        figures, decoding = self.figures, self.figures.get("decoding")
        setup = {
            key: figures.get(key) for key in ("count", "scorer", "prompt", "method", "agent", "backend", "scoring")
        }
        return setup | ({"decoding": decoding | {"seed": 0}, "data": figures.get("data_hash")} if decoding else {})


def is_evaluation(folder: Path) -> bool:
    return (folder / _SUMMARY).is_file()


def read_scores(folder: Path) -> list[Score]:
    try:
        scores = []
        for benchmark, entry in (summary := json.loads((folder / _SUMMARY).read_bytes())).items():
            named = next((each["model"] for each in summary.values() if "model" in each), str(folder))
            for model, figures in entry.get("models", {named: {}}).items():
                scores.append(Score(folder, benchmark, model, entry | figures))
        if all(0 <= score.figures["accuracy"] <= 1 and score.figures["count"] > 0 for score in scores):
            return scores
    except (OSError, ValueError, AttributeError, KeyError, TypeError):
        pass
    raise InputError(f"{folder / _SUMMARY} is damaged, or was not written by eval.py")


def trainer_of(score: Score, runs: Sequence[Run]) -> Path | None:
    """The run whose model or checkpoint was scored. Its path is as it was typed, so it may have moved since."""
    model = Path(score.model).expanduser()
    folder = model.parent.parent if model.parent.name == CHECKPOINTS else model.parent
    if model.name != MODEL and model.parent.name != CHECKPOINTS:
        return None
    named = [run.path for run in runs if Path(str(run.config.get("run.dir"))).expanduser() == folder]
    near = [base / folder for base in score.folder.resolve().parents]
    return next((path.resolve() for path in [*near, *named * (len(named) == 1), folder] if is_run(path)), None)
