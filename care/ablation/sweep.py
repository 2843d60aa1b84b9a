"""A sweep file names variants of a config, and the seeds on which each is run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from ..config_file import SWEEPS, find_file, load_config
from ..errors import InputError
from ..report.runs import COLD_STARTS, RUNS
from ..run_files import MODEL
from ..section import Section, first_fault
from ..strict_yaml import parse_yaml
from .cold_starts import cold_start_key

Name = Annotated[str, Field(pattern=r"^\w[\w.=+-]*$")]  # it names a folder


class Variant(Section):
    config: str
    set: list[str] = []  # noqa: RUF012 - pydantic copies it
    against: Name | None = None  # the variant that it is compared with


class Sweep(Section):
    seeds: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)
    variants: dict[Name, Variant] = Field(min_length=1)
    plot: list[Name] | None = None  # by default, all
    columns: list[str] | None = None  # further fields of metrics.jsonl for the table; by default, an agent's usual ones


@dataclass(frozen=True)
class Job:
    """One call of `train.py`."""

    folder: Path
    config: str
    overrides: tuple[str, ...]
    after: "Job | None" = None
    is_cold_start: bool = False  # then its folder is named after all the settings that matter to it


def read_sweep(name: str) -> Sweep:
    if (file := find_file(name, SWEEPS)) is None:
        bundled = ", ".join(sorted(file.stem for file in SWEEPS.glob("*.yaml")))
        raise InputError(f"{name}: no such sweep file; the bundled ones are {bundled}")
    try:
        sweep = Sweep.model_validate(parse_yaml(file.read_bytes(), name))
    except ValidationError as error:
        raise InputError(f"{name}: {first_fault(error)}") from None
    for other in [*(sweep.plot or ()), *(variant.against for variant in sweep.variants.values())]:
        if other and other not in sweep.variants:
            raise InputError(f"{name}: there is no variant {other!r}; there are {', '.join(sweep.variants)}")
    for variant in sweep.variants.values():
        variant.config = str(find_file(variant.config, named_in=file) or variant.config)
    return sweep


def run_folder(out: Path, variant: str, seed: int) -> Path:
    return out / RUNS / variant / f"seed-{seed}"


def jobs(sweep: Sweep, out: Path, overrides: Sequence[str]) -> list[Job]:
    """Seed by seed, so that an unfinished sweep already compares. Variants with the same cold start share it."""
    runs, cold_starts = [], dict[str, Job]()
    for seed in dict.fromkeys(sweep.seeds):
        for name, variant in sweep.variants.items():
            own = (*overrides, *variant.set, f"run.seed={seed}")
            try:
                if any(each.startswith(("run.dir=", "run.seed=")) for each in own[:-1]):
                    raise InputError("a sweep sets run.dir and run.seed itself, from --out and its file's seeds")
                config = load_config(variant.config, own)
                if not (config.data.val or config.data.val_share):
                    raise InputError("variants are compared by validation, so set data.val or data.val_share")
            except InputError as error:
                raise InputError(f"the variant {name}: {error}") from None
            start = None
            # A merged adapter is not the same start as one that goes on training, so with LoRA each runs its own.
            if config.cold_start.steps and not config.model.lora_rank:
                key = cold_start_key(config)
                folder = out / COLD_STARTS / f"seed-{seed}-{key}"
                first = Job(folder, variant.config, (*own, "run.steps=0"), is_cold_start=True)
                start = cold_starts.setdefault(key, first)
                own += (f"model.path={start.folder / MODEL}", "cold_start.steps=0")
            runs.append(Job(run_folder(out, name, seed), variant.config, own, start))
    return [*cold_starts.values(), *runs]
