"""A YAML file, or a bundled one, and dotted overrides become a run's `Config`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import create_model

from .config import Config
from .errors import InputError
from .methods import method_keys
from .settings import Tree, build, nearest_key, parse_yaml, read_overrides

BUNDLED = Path(__file__).parent / "configs"


def load_config(name: str, overrides: Sequence[str] = ()) -> Config:
    """`name` is a file, or a bundled config such as `tiny`."""
    tree = _read(name)
    changes = read_overrides(overrides, Config)
    method = tree.setdefault("method", {})
    chosen = {
        key.removeprefix("method."): changes[key] for key in ("method.name", "method.advantage") if key in changes
    }
    if chosen:  # the file's keys for its own method mean nothing to another, and should not stop the switch
        dropped = method_keys(method).model_fields.keys() - method_keys(method | chosen).model_fields.keys()
        tree["method"] = {key: value for key, value in method.items() if key not in dropped} | chosen

    schema = create_model("Config", __base__=Config, method=(method_keys(tree["method"]), ...))
    config = build(schema, {"model": {}, "data": {}} | tree, overrides, name)
    if config.cold_start.steps and not config.cold_start.data:
        raise InputError(f"{name}: cold_start.steps is {config.cold_start.steps}, so cold_start.data must name traces")
    if config.reward.judge and not config.judge.model:
        raise InputError(f"{name}: reward.judge is on, so judge.model must name the judge")
    return config


def _read(name: str) -> Tree:
    file = next((file for file in (Path(name).expanduser(), BUNDLED / f"{name}.yaml") if file.is_file()), None)
    if file is None:
        bundled = sorted(file.relative_to(BUNDLED).with_suffix("").as_posix() for file in BUNDLED.rglob("*.yaml"))
        raise InputError(f"{name}: no such config file; the bundled ones are {', '.join(bundled)}")
    tree = parse_yaml(file.read_bytes(), name)
    if not isinstance(tree, dict):
        raise InputError(f"{name}: a config is a YAML mapping of sections, such as `model:` and `data:`")
    for section, keys in tree.items():
        if keys is not None and not isinstance(keys, dict):
            nearest = nearest_key(str(section), Config)
            raise InputError(f"{name}: {section} is not a section of keys; the nearest valid key is {nearest}")
    return {section: keys or {} for section, keys in tree.items()}
