"""Rows of a parquet file, a batch at a time.

Parquet can give one value only by decoding its whole page, which is too slow for pictures in shuffled order. So the
first read copies them end to end into a cache file, and from then on a row holds only where each lies in it.
"""

import hashlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .cache import cache_folder
from .extras import require
from .images import MAX_BYTES
from .problem import DataError
from .row import MAX_ROW, Label, Row, too_long
from .stored import Span

_BATCH_BYTES = 4 << 20
_PACK, _INDEX = "pictures", "index.jsonl"
_SPAN = "\0span"  # the key under which the cache's index writes one; no column has this name


def parquet_rows(path: Path) -> Iterator[Row]:
    arrow = require("pyarrow", "data")
    name, folder = str(path), path.parent
    try:
        with _open(path) as file:
            columns, binary = file.schema_arrow.names, _binary_columns(file)
            rows = _read(file, path, [column for column in columns if column not in binary], MAX_ROW)
            if binary:
                rows = (row | pictures for row, pictures in zip(rows, _cached(file, path, binary), strict=True))
            classes = _class_names(file)
            for number, row in enumerate(rows, 1):
                for column, names in classes.items():
                    if isinstance(row.get(column), int):
                        row[column] = Label.among(row[column], names)
                yield Row(f"{name}, row {number}", row, folder)
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path}: cannot be read as parquet: {' '.join(str(error).split())}") from None


def holds_pictures(path: Path) -> bool:
    arrow = require("pyarrow", "data")
    try:
        with _open(path) as file:
            return bool(_binary_columns(file))
    except (arrow.ArrowException, OSError):
        return True  # reading its rows will say what is wrong


def _open(path: Path) -> Any:
    # With a buffer, a column is read page by page and not a whole row group at once.
    return require("pyarrow.parquet", "data").ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


def _binary_columns(file: Any) -> list[str]:
    types = require("pyarrow", "data").types

    def is_binary(kind: Any) -> bool:
        inner = (kind.field(index).type for index in range(kind.num_fields))
        return types.is_binary(kind) or types.is_large_binary(kind) or any(map(is_binary, inner))

    return [field.name for field in file.schema_arrow if is_binary(field.type)]


def _class_names(file: Any) -> dict[str, list[str]]:
    """By column, as the `datasets` library notes them."""
    notes = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = notes.get("info", {}).get("features") or {}
    return {column: kind["names"] for column, kind in features.items() if _is_class_label(kind)}


def _is_class_label(feature: Any) -> bool:
    return isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature


def _read(file: Any, path: Path, columns: list[str], limit: int) -> Iterator[dict[str, Any]]:
    """`limit` is held against a row group's mean before it is read, and against each row before Python holds it."""
    done, most = 0, 1024 if limit == MAX_ROW else 16  # a repeated picture is stored once, so `size` may understate
    starts = tuple(f"{column}." for column in columns)
    leaves = [leaf for leaf in range(len(file.schema)) if f"{file.schema.column(leaf).path}.".startswith(starts)]
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        if not group.num_rows:
            continue
        size = sum(group.column(leaf).total_uncompressed_size for leaf in leaves) // group.num_rows
        if size > limit:
            raise _over(f"{path}, row {done + 1}" + f" to {done + group.num_rows}" * (group.num_rows > 1), limit)
        count = max(1, min(most, _BATCH_BYTES // (size + 1)))
        for batch in file.iter_batches(count, row_groups=[index], columns=columns, use_threads=False):
            for row in range(len(batch) if batch.nbytes > limit else 0):
                if batch.slice(row, 1).nbytes > limit:
                    raise _over(f"{path}, row {done + row + 1}", limit)
            yield from _widened(batch).to_pylist() if columns else ({} for _ in range(len(batch)))
            done += len(batch)


def _over(origin: str, limit: int) -> DataError:
    return (
        too_long(origin) if limit == MAX_ROW else DataError(f"{origin}: pictures over the limit of {limit >> 20} MiB")
    )


def _widened(batch: Any) -> Any:
    """A float32 goes by way of its shortest spelling, or an answer of 0.1 would be 0.10000000149."""
    for index, field in enumerate(batch.schema):
        if field.type == "float32":
            batch = batch.set_column(index, field.name, batch.column(index).cast("string").cast("float64"))
    return batch


def _cached(file: Any, path: Path, columns: list[str]) -> Iterator[dict[str, Any]]:
    """Each row's binary columns, with a Span in place of any bytes."""
    status = path.stat()
    folder = cache_folder(
        "pictures",
        (str(path.resolve()), status.st_size, status.st_mtime_ns),
        lambda folder: (folder / _INDEX).exists() and (folder / _PACK).exists(),
        lambda folder: _copy(_read(file, path, columns, MAX_BYTES), folder / _PACK, folder / _INDEX),
        f"{path}: cannot cache its pictures",
    )
    pack, index = folder / _PACK, folder / _INDEX
    decoder = json.JSONDecoder(object_hook=lambda value: Span(pack, *value[_SPAN]) if _SPAN in value else value)
    with index.open(encoding="utf-8") as lines:
        yield from map(decoder.decode, lines)


def _copy(rows: Iterator[dict[str, Any]], pack: Path, index: Path) -> None:
    """A picture that several rows repeat is kept once, so their spans are equal."""
    spans: dict[bytes, tuple[int, int, int]] = {}
    unfinished = index.with_suffix(".partial")
    index.unlink(missing_ok=True)
    with pack.open("wb") as pictures, unfinished.open("w", encoding="utf-8") as lines:

        def store(value: Any) -> Any:
            if not isinstance(value, bytes):
                return str(value)
            if (key := hashlib.sha256(value).digest()) not in spans:
                spans[key] = pictures.tell(), pictures.write(value), zlib.crc32(value)
            return {_SPAN: spans[key]}

        encoder = json.JSONEncoder(default=store)
        lines.writelines(encoder.encode(row) + "\n" for row in rows)
    unfinished.replace(index)
