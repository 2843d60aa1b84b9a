"""The rows of a file, a folder or a hub data set, as they are stored. Nothing here knows what a column means."""

from collections.abc import Callable, Iterator
from pathlib import Path

from .csv_rows import csv_rows
from .json_rows import json_rows
from .locations import data_files
from .parquet_rows import parquet_rows
from .problem import DataError, Report, RowError, stop
from .row import Row
from .splits import suffix

__all__ = ["Row", "read_files", "read_rows"]

_READERS: dict[str, Callable[[Path], Iterator[Row | RowError]]] = {
    ".parquet": parquet_rows,
    ".csv": csv_rows,
    ".tsv": csv_rows,
}
_NOT_READ = {".xlsx", ".xls", ".ods", ".arrow", ".zip", ".pkl", ".pickle", ".pt", ".npy", ".py"}


def read_rows(location: str | Path, split: str | None = None, config: str | None = None) -> Iterator[Row]:
    """`split` and `config` choose among the files of a folder or a hub data set. `config` may hold a `*`."""
    return read_files(data_files(str(location), split, config))


def read_files(files: list[Path], report: Report = stop) -> Iterator[Row]:
    empty = True
    for file in files:
        if suffix(file.name) in _NOT_READ:
            raise DataError(f"{file}: this format is not read; save it as JSONL, JSON, CSV, TSV or parquet")
        for row in _READERS.get(suffix(file.name), json_rows)(file):
            empty = False
            if isinstance(row, RowError):
                report(row)
            else:
                yield row
    if empty:
        raise DataError(f"{files[0]}: there are no rows")
