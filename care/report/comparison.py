"""What the page of several runs shows: each variant as the mean of its seeds."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from ..formats import amount, duration
from .charts import MORE_CHARTS
from .curves import Axis, Curve, curve, over_seeds
from .episodes import PARTS
from .page import Chart, Page, Section, Table
from .sections import seconds_by_part
from .table import NOTE, cell_of, described
from .variants import Variant

_CHARTS = {
    "accuracy": ("Training accuracy", "share"),
    "reply_tokens": ("Tokens in a reply", "number"),
    "calls": ("Calls in an episode", "number"),
    "failed_calls": ("Failed calls", "number"),
    "mixed_groups": ("Mixed groups", "share"),
    "signal_failures": ("Signal from wrong rollouts", "share"),
    "repair_success": ("Repair success", "share"),
    "well_formed": ("Well formed", "share"),
    "clipped_negative": ("Negative credit that was clipped", "share"),
    "kl": ("KL to the reference", "number"),
    "grad_norm": ("Gradient norm", "number"),
    "loss": ("Loss", "number"),
}
_SELF_LEARNING = {
    "val_judge_agreement": "The judge's agreement with the truth",
    "val_judge_gap": "Paid less right, on held-out questions",
    "question_difficulty": "Difficulty of the questions",
    "question_variety": "Variety of the questions",
}


def variant_curves(variants: Sequence[Variant], field: str, axis: Axis) -> list[Curve]:
    """A curve for each variant that logs the field. Its colour is the same whichever those are."""
    curves = [
        replace(over_seeds([curve(run.log, field, axis, smooth=True) for run in each.runs], each.label), colour=colour)
        for colour, each in enumerate(variants)
    ]
    return [each for each in curves if len(each.x)]


def comparison_page(variants: Sequence[Variant], benchmarks: Section) -> Page:
    def chart(field: str, title: str, **options: Any) -> Chart:
        return Chart.on_all_axes(
            title, lambda axis: variant_curves(variants, field, axis), shares_legend=True, **options
        )

    note = "Means over seeds, as far as all of them go, with 95% intervals. One seed alone has its own interval."
    validation = chart("val_accuracy", "Validation accuracy", unit="share", note=note, is_large=True)
    runs = [[each.label, str(run.config.get("run.seed")), str(run.path)] for each in variants for run in each.runs]
    sections = [
        Section("Learning", charts=[validation], tables=[_outcomes(variants)] if runs else []),
        benchmarks,
        Section("Self-learning", charts=[chart(field, title, unit="share") for field, title in _SELF_LEARNING.items()]),
        Section("Training", charts=[chart(field, title, unit=unit) for field, (title, unit) in _CHARTS.items()]),
        Section("The reward's parts", charts=[chart(field, _part_title(field)) for field in _parts(variants)]),
        _time_spent(variants),
        Section("Runs", tables=[Table(["Variant", "Seed", "Folder"], runs, is_text=True)] * bool(runs), is_folded=True),
    ]
    counts = f"{len(runs)} runs of {len(variants)} variant{'s' * (len(variants) > 1)}" if len(runs) > 1 else ""
    return Page("Comparison", counts, sections)


def _parts(variants: Sequence[Variant]) -> list[str]:
    """As validation logs each, or else training."""
    logged = dict.fromkeys(field for variant in variants for run in variant.runs for field in run.log)
    return [field for field in logged if field.startswith(PARTS) and f"val_{field}" not in logged][:MORE_CHARTS]


def _part_title(field: str) -> str:
    return field.partition("reward_")[2] + " in validation" * field.startswith("val_")


def _outcomes(variants: Sequence[Variant]) -> Table:
    rows = []
    for variant in variants:
        logs = [run.log for run in variant.runs]
        scored = [log for log in logs if len(log.known("val_accuracy"))]
        interval = [
            each for end in ("low", "high") for log in scored[:1] for each in log.known(f"val_accuracy/{end}")[-1:]
        ]
        start, end = ([log.known("val_accuracy")[at] for log in scored] for at in (0, -1))
        steps = sorted({int(log["step"].max(initial=0)) for log in logs})
        rows.append(
            [
                variant.label,
                str(len(logs)),
                f"{100 * fmean(start):.1f}" if scored else "–",
                described(cell_of(end, interval or [float("nan")] * 2) if scored else None),
                f"{steps[0]:,}" + f" to {steps[-1]:,}" * (len(steps) > 1),
                amount(fmean(log.known("decoded_tokens").sum() for log in logs)),
                duration(fmean(log.known("seconds").sum() for log in logs)),
            ]
        )
    head = ["Variant", "Seeds", "First validation", "Last validation", "Steps", "Decoded tokens", "Training time"]
    return Table(head, rows, NOTE)


def _time_spent(variants: Sequence[Variant]) -> Section:
    spent = {variant.label: [seconds_by_part(run) for run in variant.runs] for variant in variants}
    parts = dict.fromkeys(part for seeds in spent.values() for each in seeds for part in each if each[part])
    rows = [
        [label, *(duration(fmean(each.get(part, 0) for each in seeds)) for part in parts)]
        for label, seeds in spent.items()
    ]
    return Section("Where the time went", tables=[Table(["Variant", *parts], rows, "Means over seeds.")] * bool(parts))
