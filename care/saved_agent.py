"""How a model was set up as an agent. It is saved with the weights, so that `eval.py` scores it as that agent.

A model's folder is passed around. So it holds no setting that names code, a file or a server, or that opens the web:
of those it has only the names, and whoever evaluates the model must give them. Reading sifts the settings again,
since anyone may have written the file.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from .config import AGENT_SECTIONS, Config
from .errors import InputError
from .methods import METHODS
from .settings import Tree
from .tools import FREE_AGENT_KEYS

FILE = "care_agent.json"

_HARMLESS = (
    *("agent.instructions", "agent.max_calls", "agent.max_result_tokens", "agent.max_result_pictures"),
    *("agent.max_episode_tokens", "backend.top_k", "backend.snippet_chars", "backend.page_chars"),
    "sampling.max_tokens",  # for all of an episode's turns, so one of its limits
)
# These suit a machine, or matter only in training.
_NEEDLESS = (
    *FREE_AGENT_KEYS,
    "method.advantage",
    *("backend.timeout", "backend.retries", "backend.web_timeout", "backend.web_max_bytes"),
)
_SECTIONS = (*AGENT_SECTIONS, "sampling")
_JUDGE = "judge.model"
_KEY = re.compile(rf"({'|'.join(AGENT_SECTIONS)})\.\w{{1,80}}|{re.escape(_JUDGE)}")


class SavedAgent(NamedTuple):
    settings: Tree
    withheld: list[str]  # dotted keys


def to_save(config: Config) -> dict[str, Any]:
    sections = {name: getattr(config, name) for name in AGENT_SECTIONS}
    everything = {name: keys.model_dump(mode="json") for name, keys in sections.items()}
    everything["sampling"] = {"max_tokens": config.sampling.max_tokens}
    changed = {name: keys.model_dump(mode="json", exclude_defaults=True) for name, keys in sections.items()}
    changed["method"]["name"] = config.method.name
    judge = [_JUDGE] if config.judge.model else []  # an agent's tools may ask it, and would differ without it
    return {"settings": _sifted(everything).settings, "withheld": _sifted(changed).withheld + judge}


def write(saved: Mapping[str, Any] | None, folder: Path) -> None:
    """A model that was trained further without tools is no agent, though its base's files say so."""
    if saved:
        (folder / FILE).write_text(json.dumps(saved, indent=2), encoding="utf-8")
    else:
        (folder / FILE).unlink(missing_ok=True)


def in_folder(folder: Path) -> SavedAgent | None:
    try:
        return checked(json.loads((folder / FILE).read_bytes()), folder / FILE)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError):
        raise _damaged(folder / FILE) from None


def checked(saved: Any, place: Path) -> SavedAgent:
    try:
        settings, withheld = _sifted({name: dict(saved["settings"].get(name, {})) for name in _SECTIONS})
        withheld = sorted({*saved["withheld"], *withheld})
        if all(map(_KEY.fullmatch, withheld)):
            return SavedAgent(settings, withheld)
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise _damaged(place)


def _sifted(tree: Tree) -> SavedAgent:
    plain, unused = _method_keys(tree["method"])
    allowed, needless = {*_HARMLESS, *plain}, {*_NEEDLESS, *unused}
    settings: Tree = {name: {} for name in tree}
    withheld = []
    for name, keys in tree.items():
        for key, value in keys.items():
            if (dotted := f"{name}.{key}") in allowed:
                settings[name][key] = value
            elif dotted not in needless:
                withheld.append(dotted)
    return SavedAgent(settings, sorted(withheld))


def _method_keys(section: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Those that cannot hold free text; and those for training alone, as a user's advantage's are.

    Of a user's method, nothing is known.
    """
    names = {key: section[key] for key in ("name", "over") if section.get(key) is not None}
    if "name" not in names or any(name not in METHODS for name in names.values()):
        return [], []
    method = METHODS[names["name"]]
    fields = method.keys_for(names).model_fields
    unused = [key for key in section if key not in fields or key in method.Keys.training_only]
    allowed = [key for key, field in fields.items() if key in ("name", "over") or _is_plain(field.annotation)]
    return [f"method.{key}" for key in allowed], [f"method.{key}" for key in unused]


def _is_plain(annotation: Any) -> bool:
    """A number, a switch, one of a few words, or a collection of these."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is None:
        return annotation in (bool, int, float, NoneType, ...)
    return origin is Literal or all(map(_is_plain, inner[:1] if origin is Annotated else inner))


def _damaged(place: Path) -> InputError:
    return InputError(f"{place}: the agent's settings are damaged; give them with --config, or use --no-tools")
