"""What the check prints, and whether it passed."""

import gc

import torch

from care import console


class Report:
    def __init__(self) -> None:
        self.failed: list[str] = []

    def check(self, name: str, passed: bool, detail: str = "") -> None:
        console.say(f"  {'ok    ' if passed else 'FAILED'} {name}{f': {detail}' if detail else ''}")
        if not passed:
            self.failed.append(name)

    def at_most(self, name: str, value: float, limit: float) -> None:
        self.check(name, value <= limit, f"{value:.2g} (at most {limit:.2g})")


def free_memory() -> None:
    """Of the models that were just let go, which FSDP's and our hooks hold in cycles."""
    gc.collect()
    torch.cuda.empty_cache()
