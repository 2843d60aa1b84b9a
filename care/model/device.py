"""Two rules for a GPU: never make the host wait for it, and trust no kernel that has not matched plain torch on it."""

import sys
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

# In bf16 two right answers differ by up to 2%, and a kernel that misses a single key by several times this.
TOLERANCE = 0.05
refused: list[str] = []  # every fast path that this process gave up, and why


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A plain `.to` would wait for all queued kernels. This is safe, as unpinned memory is staged before it returns."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def difference(ours: Tensor, expected: Tensor) -> float:
    """The norm of the error over that of `expected`."""
    ours, expected = ours.detach().float(), expected.detach().float()
    return float((ours - expected).norm() / expected.norm().clamp(min=1e-30))


def trusted(name: str, device: torch.device, compare: Callable[[], Iterable[tuple[Tensor, Tensor]]]) -> bool:
    """Whether `compare` runs, and each (fast, plain) pair that it gives agrees. If not, every rank affected says so."""
    try:
        worst = np.max([difference(*pair) for pair in compare()])
        if worst <= TOLERANCE:  # NaN is not
            return True
        reason = f"it differs from the portable path by {worst:.1%}"
    except torch.OutOfMemoryError:
        raise  # no fault of the kernel's, and a slower path needs more
    except Exception as error:  # compilers and drivers raise all kinds
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    refused.append(f"{name} on {device}: {reason}")
    print(f"warning: going on more slowly, without {refused[-1]}", file=sys.stderr, flush=True)
    return False
