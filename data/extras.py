"""Libraries that only some users need."""

import importlib
from typing import Any

from .problem import DataError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise DataError(f"this needs {error.name}; in your clone of care-rl, run: pip install '.[{extra}]'") from None
