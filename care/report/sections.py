"""A run's page, and the sections that every run has. A section is a function of the run, listed in `SECTIONS`.

Sections go by what the logs hold, never by the method's name, so a user's method gets all that applies to it.
"""

import json
from collections.abc import Callable

import numpy as np

from ..formats import amount, duration
from ..run_files import EXPLORER, Json, by_step, read_lines
from . import cycles, episodes, failures, perception
from .charts import MORE_CHARTS, fields_chart
from .curves import curve, window
from .page import Chart, Figure, Page, Section, Table
from .runs import Run, shown
from .signature import signature_section

EXPLORER_BYTES = 4 << 20

# A chart's title, its unit, and its fields with their labels.
_HEALTH: list[tuple[str, str, dict[str, str]]] = [
    ("Reward", "number", {"val_reward": "validation", "reward": "training"}),
    ("Tokens in a reply", "number", {"reply_tokens": "tokens"}),
    ("Form", "share", {"well_formed": "well formed", "cut_off": "cut off"}),
    ("KL to the reference", "number", {"kl": "KL"}),
    ("Gradient norm", "number", {"grad_norm": "norm"}),
    ("Loss", "number", {"loss": "loss"}),
    ("Credit that was clipped", "share", {"clipped_positive": "positive", "clipped_negative": "negative"}),
    ("Gap between sampler and learner", "number", {"sampler_gap": "gap"}),
    ("Learning rate", "number", {"lr": "rate"}),
]
_SHOWN_ELSEWHERE = (
    *("step", "accuracy", "val_count", "val_cut_off", "decoded_tokens", "total_decoded_tokens"),
    *(field for own in (cycles, episodes, failures, perception) for field in own.SHOWN),
)


def run_page(run: Run) -> Page:
    config, steps = run.config, run.log["step"]
    reached = f"step {steps[-1]:,.0f}" if len(steps) else "before the first step"
    subtitle = [run.method, config.get("model.path"), f"seed {config.get('run.seed')}", reached]
    title = (f"{run.swept_in.name}/" if run.swept_in else "") + run.path.resolve().name
    return Page(title, " · ".join(map(str, subtitle)), [section(run) for section in SECTIONS])


def learning(run: Run) -> Section:
    log, figures = run.log, []
    if len(scores := log.known("val_accuracy")):
        low, high = (log.known(f"val_accuracy/{end}")[-1:] for end in ("low", "high"))
        interval = f"95% interval {low[0]:.1%} to {high[0]:.1%}" if len(low) else ""
        figures.append(Figure("Validation accuracy", f"{scores[-1]:.1%}", interval))
    if len(scores) > 1:
        best_step = log["step"][np.nanargmax(log["val_accuracy"])]
        best = f"from {scores[0]:.1%}; best {scores.max():.1%} at step {best_step:,.0f}"
        figures.append(Figure("Gain", f"{100 * (scores[-1] - scores[0]):+.1f} points".replace("-", "−"), best))
    if tokens := log.known("decoded_tokens").sum():
        repairs = log.known("repair_tokens").sum() / tokens
        figures.append(Figure("Decoded tokens", amount(tokens), f"{repairs:.0%} in repairs" if repairs else ""))
    if seconds := log.known("seconds").sum():
        figures.append(Figure("Training time", duration(seconds), f"{seconds / max(log['step'][-1], 1):.3g} s a step"))

    sampled, has_roles = len(log.known("accuracy")), "cycle" in log  # each role has an accuracy of its own kind
    notes = [f"Validation is greedy, on {count:,.0f} questions." for count in log.known("val_count")[-1:]]
    notes += [f"Training is sampled, and is a moving mean of {window(sampled)} steps."] * (
        window(sampled) > 1 and not has_roles
    )
    note = " ".join([*notes, "Bands are 95% intervals."])
    sets = {
        field: field.partition("/")[2] for field in log if field.startswith("val_accuracy/") and f"{field}/low" in log
    }
    fields = {"val_accuracy": "validation"} | ({} if has_roles else {"accuracy": "training"})
    charts = [
        fields_chart(log, "Accuracy", fields, unit="share", smooth=True, note=note, is_large=True),
        fields_chart(log, "Validation accuracy by set", sets, unit="share", is_large=True),
        fields_chart(log, "Loss", {} if sampled else {"loss": "loss"}, is_large=True),
    ]
    return Section("Learning", figures=figures, charts=charts)


def explorer(run: Run) -> Section:
    """The last step first, and then the others from coarse to fine, for as long as they fit."""
    files = [*by_step(run.path / EXPLORER).values()][::-1]
    groups: list[Json] = []
    room = EXPLORER_BYTES
    for index in sorted(range(len(files)), key=lambda index: f"{index:016b}"[::-1]):
        lines = list(read_lines(files[index], EXPLORER_BYTES, finite=True))
        if (room := room - len(json.dumps(lines))) < 0 and groups:
            break
        groups += lines
    return Section(
        "Failure explorer",
        "A few groups from across the run, picked to show each outcome, so their mix is not the run's.",
        groups=sorted(groups, key=lambda group: group["step"]),
    )


def seconds_by_part(run: Run) -> dict[str, float]:
    def total(field: str) -> float:
        return run.log.known(field).sum()

    return {
        "Cold start": run.cold_start.known("seconds").sum(),
        "Sampling and scoring" if total("decoded_tokens") else "Preparing batches": total("collect_seconds"),
        "Updates": total("seconds") - total("collect_seconds"),
        "Validation": total("val_seconds"),
        "Checkpoints": total("save_seconds") + run.cold_start.known("save_seconds").sum(),
        "Logs": total("log_seconds"),
    }


def time_spent(run: Run) -> Section:
    spent = seconds_by_part(run)
    whole = sum(spent.values())
    return Section(
        "Where the time went",
        f"{duration(whole)} in all, without loading the model and exporting it.",
        parts=[
            (Figure(name, duration(part), f"{part / whole:.0%}"), part / whole) for name, part in spent.items() if part
        ],
    )


def health(run: Run) -> Section:
    """Every other field gets a chart too, so a method's own metrics need no code here."""
    log = run.log
    known = {*_SHOWN_ELSEWHERE, *(field for _, _, fields in _HEALTH for field in fields)}
    others = [
        field
        for field in log
        if field not in known
        and not (field.startswith(("val_accuracy", *episodes.PARTS)) or field.endswith("seconds"))
        and not (field.startswith("val_") and field.removeprefix("val_") in log)
        and log.known(field).any()
    ]
    charts = [fields_chart(log, title, fields, unit=unit) for title, unit, fields in _HEALTH]
    charts += [
        fields_chart(log, name, {f"val_{name}": "validation", name: "training"}) for name in others[:MORE_CHARTS]
    ]
    if len((cold := curve(run.cold_start, "loss")).x):
        charts.append(Chart("Loss in the cold start", {"cold-start steps": [cold]}))
    return Section("Health", charts=charts)


def settings(run: Run) -> Section:
    rows = [[key, shown(value)] for key, value in run.config.items() if value is not None]
    return Section("Config", tables=[Table(["Key", "Value"], rows, is_text=True)], is_folded=True)


SECTIONS: list[Callable[[Run], Section | None]] = [
    learning,
    cycles.cycles_section,
    explorer,
    episodes.episodes_section,
    episodes.parts_section,
    perception.perception_section,
    failures.failures_section,
    signature_section,
    time_spent,
    health,
    settings,
]
