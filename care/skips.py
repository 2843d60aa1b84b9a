"""Training goes on past a row or an update that it cannot use, but names it, counts it, and stops if there are many."""

from .console import warn
from .data import Stream
from .errors import InputError
from .policy import Policy

_A_FEW = 5


class Skips:
    def __init__(self, stream: Stream) -> None:
        self.stream, self.first_position = stream, stream.position
        self.undecodable: set[str] = set()
        self.too_long: set[str] = set()
        self.failed_steps = self.idle_steps = 0

    def record_updates(self, step: str, share_skipped: float | None) -> None:
        """`share_skipped` is None if the step had no update to make."""
        self.idle_steps = self.idle_steps + 1 if share_skipped is None else 0
        if self.idle_steps == _A_FEW:
            warn(
                f"{step}: nothing has had a gradient for {_A_FEW} steps. If accuracy and format are near 0, "
                "cold-start on traces of this data, or raise sampling.max_tokens"
            )
        if share_skipped:
            warn(f"{step}: the gradient was not finite, so the update was skipped")
        if share_skipped is not None:
            self.failed_steps = self.failed_steps + 1 if share_skipped == 1 else 0
        if self.failed_steps >= _A_FEW:
            raise InputError(f"{step}: no finite gradient in {_A_FEW} steps; the model has diverged, so lower the rate")

    def record_rows(self, policy: Policy) -> int:
        """How many rows all ranks skipped in this step."""
        rows = len(self.stream.problems)
        seen = min(self.stream.position - self.first_position, rows)
        count = 0
        for known, own, share, what in (
            (self.undecodable, policy.undecodable, 0.01, "have a picture that will not decode"),
            (self.too_long, policy.too_long, 0.5, "are too long"),
        ):
            messages = policy.world.concat(own)
            new = [message for message in dict.fromkeys(messages) if message not in known]
            known.update(new)
            if new and (len(known) > max(_A_FEW, share * seen) or len(self.undecodable | self.too_long) >= rows):
                raise InputError(f"{len(known)} of {seen} training rows {what}. The latest is {new[-1]}")
            for message in new:
                warn(f"skipped {message}")
            count += len(messages)
        return count
