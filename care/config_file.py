"""A YAML file, or a bundled one, and dotted overrides become a run's `Config`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, create_model

from .config import Config
from .errors import InputError
from .methods import method_keys
from .settings import Tree, build, nearest_key, read_overrides
from .strict_yaml import parse_yaml

BUNDLED = Path(__file__).parent / "configs"
SWEEPS = BUNDLED / "sweeps"


def load_config(name: str, overrides: Sequence[str] = ()) -> Config:
    """`name` is a file, or a bundled config such as `tiny`."""
    config = build_with_method(Config, {"model": {}, "data": {}} | read_config(name), overrides, name)
    if config.cold_start.steps and not config.cold_start.data:
        raise InputError(f"{name}: cold_start.steps is {config.cold_start.steps}, so cold_start.data must name traces")
    if config.reward.judge and not config.judge.model:
        raise InputError(f"{name}: reward.judge is on, so judge.model must name the judge")
    return config


def build_with_method[Schema: BaseModel](
    schema: type[Schema], tree: Tree, overrides: Sequence[str], origin: str
) -> Schema:
    """As `build`, with a `method` section that has the chosen method's own keys."""
    changes = read_overrides(overrides, schema)
    chosen = {key: changes[f"method.{key}"] for key in ("name", "over", "advantage") if f"method.{key}" in changes}
    method = _method_section(tree.get("method", {}), chosen)
    schema = create_model(schema.__name__, __base__=schema, method=(method_keys(method), ...))
    return build(schema, tree | {"method": method}, overrides, origin)


def bundled_configs() -> list[str]:
    """The top folder's first. Sweeps lie among them, and are no configs."""
    files = [*sorted(BUNDLED.glob("*.yaml")), *sorted(BUNDLED.glob("*/*.yaml"))]
    return [file.relative_to(BUNDLED).with_suffix("").as_posix() for file in files if file.parent != SWEEPS]


def find_file(name: str, bundled: Path = BUNDLED, named_in: Path | None = None) -> Path | None:
    """A path, from the folder of the file that names it; or else a bundled name."""
    folder = named_in.parent if named_in else Path()
    return next((file for file in (folder / Path(name).expanduser(), bundled / f"{name}.yaml") if file.is_file()), None)


def _method_section(before: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """One method's own keys mean nothing to another, and should not stop a switch."""
    if not changes:
        return before
    dropped = method_keys(before).model_fields.keys() - method_keys(before | changes).model_fields.keys()
    return {key: value for key, value in before.items() if key not in dropped} | changes


def read_config(name: str, extended_by: tuple[Path, ...] = ()) -> Tree:
    if (file := find_file(name, named_in=extended_by[-1] if extended_by else None)) is None:
        name = f"{extended_by[-1]}: extends: {name}" if extended_by else name
        raise InputError(f"{name}: no such config file; the bundled ones are {', '.join(bundled_configs())}")
    if any(map(file.samefile, extended_by)):
        raise InputError(f"{extended_by[-1]}: extends: {name} leads in a circle")
    tree = parse_yaml(file.read_bytes(), name)
    if not isinstance(tree, dict):
        raise InputError(f"{name}: a config is a YAML mapping of sections, such as `model:` and `data:`")
    base = read_config(str(tree.pop("extends")), (*extended_by, file)) if "extends" in tree else {}
    for section, keys in tree.items():
        if keys is not None and not isinstance(keys, dict):
            outer, inner = nearest_key(str(section), Config).split(".")
            raise InputError(
                f"{name}: {section} is not a section of keys; write {outer}.{inner} as {outer}: {{{inner}: …}}"
            )
    merged = base | {section: base.get(section, {}) | (keys or {}) for section, keys in tree.items()}
    if "method" in base:
        merged["method"] = _method_section(base["method"], tree.get("method") or {})
    return merged
