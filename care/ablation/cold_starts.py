"""Which variants may share a cold start. A setting counts unless it is known not to: sharing only saves time."""

import hashlib
import json
from typing import Any

from ..config import MACHINE_KEYS, Config
from ..methods import GRPO, METHODS, PEARL, GroupKeys, Method, method_class

_ALWAYS: dict[str, Any] = {
    "model": True,
    "prompt": True,
    "cold_start": True,
    "run": {"seed"},
    "data": {"max_prompt_tokens"},
    "optim": {"weight_decay", "beta1", "beta2", "max_grad_norm"},
}
_HOOKS = ("agent", "attach", "prepare")  # by these a method words, replays or leaves out traces
# Threads and timeouts. Another address may be another server, with other results.
_OF_THE_MACHINE = [key for key in MACHINE_KEYS if not key.endswith(".url")]


def cold_start_key(config: Config) -> str:
    """A hash of the keys that the cold start's weights and saved prompt may depend on."""
    name = _teacher(config.method)
    hooks = [hook for hook in _HOOKS if getattr(method_class(name), hook) is not getattr(Method, hook)]
    wanted = dict(_ALWAYS)
    if config.agent.tools or hooks:
        wanted |= dict.fromkeys(("agent", "backend", "judge"), True)
    if hooks and name not in METHODS:  # its `agent` is handed this section too
        wanted["reward"] = True
    if "prepare" in hooks:  # it sees the other rows, and may drop the traces that hold a held-out question
        wanted["data"] = wanted["data"] | {"train", "val", "val_share"}

    used = config.model_dump(mode="json", include=wanted)
    for section, key in (dotted.split(".") for dotted in _OF_THE_MACHINE):
        used.get(section, {}).pop(key, None)
    if hooks:
        used["method"] = _teachers_keys(name, config.method)
    return hashlib.sha256(json.dumps(used, sort_keys=True).encode()).hexdigest()[:8]


def _teacher(keys: Any) -> str:
    """The method that has a say in the traces. PEARL leaves that to the one it wraps."""
    return (keys.over or "grpo") if method_class(keys.name) is PEARL else keys.name


def _teachers_keys(name: str, keys: Any) -> dict[str, Any]:
    theirs = [base for base in (GroupKeys, GRPO.Keys) if isinstance(keys, base)] + [PEARL.Keys] * (name != keys.name)
    unused = {*keys.rl_only, *(key for base in theirs for key in base.model_fields)}
    return keys.model_dump(mode="json", exclude=unused) | {"name": name}
