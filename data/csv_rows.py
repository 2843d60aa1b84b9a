"""Rows of a CSV or TSV file, as spreadsheets save them: any usual separator, a title above the header, empty rows."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from .problem import DataError, RowError
from .row import MAX_ROW, Doubtful, Row, text_lines, too_long

_SEPARATORS = ",;\t|"
_LOOK_AHEAD = 30  # the records among which the header is sought
_TEXT_NAMES = {"question", "problem", "query", "prompt", "response"}
_USUAL_NAMES = {*_TEXT_NAMES, "id", "index", "answer", "label", "image", "images"}  # alone, one of these may be a value
_COMMA_NUMBER = re.compile(r"\W?\d[\d.]*,\d+\s?\W?")
_FAILED_FORMULAS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}


class _Header(NamedTuple):
    usual_names: int
    rows_as_wide: int
    width: int
    line: int


def csv_rows(path: Path) -> Iterator[Row | RowError]:
    csv.field_size_limit(MAX_ROW)  # the default is too small for a picture in base64
    headers = {separator: _find_header(path, separator) for separator in _SEPARATORS}
    separator = max(headers, key=lambda separator: headers[separator][:3])
    name, folder = str(path), path.parent
    names: list[str] = []
    for line, cells in _records(path, separator):
        origin = f"{name}, line {line}"
        if line == headers[separator].line:
            header, names = cells, _names(cells, origin)
        elif names and cells not in (header, ["```"]):  # joined files repeat it, and a pasted one ends in a fence
            if len(cells) > len(names):
                yield RowError(
                    f"{origin}: {len(cells)} cells under a header of {len(names)}; "
                    f"put quotes around a cell that holds {separator!r}"
                )
                continue
            if separator == ";" or not _FAILED_FORMULAS.isdisjoint(cells):
                cells = [_doubted(cell, separator) for cell in cells]
            cells += [""] * (len(names) - len(cells))
            yield Row(origin, dict(zip(names, cells, strict=True)), folder)


def _doubted(cell: str, separator: str) -> str:
    if cell in _FAILED_FORMULAS:
        return Doubtful.because(cell, "which a spreadsheet writes where a formula fails; mend it, or use JSONL")
    if separator == ";" and _COMMA_NUMBER.fullmatch(cell):  # a spreadsheet means 1.25 by 1,250, and a person 1250
        return Doubtful.because(
            cell,
            "and in a file of semicolons that comma may be a decimal point; "
            "write the number without it, or save the file with commas between the cells",
        )
    return cell


def _records(path: Path, separator: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """(first line, cells) of each record that is not empty, without the empty cells at its end."""
    first, held = 1, 0

    def lines() -> Iterator[str]:
        nonlocal held
        for line in text_lines(path):
            if (held := held + len(line)) > MAX_ROW:
                raise too_long(f"{path}, line {first}")
            yield line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for record in reader:
            cells = list(map(str.strip, record))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield first, cells
            first, held = reader.line_num + 1, 0
    except csv.Error as error:
        raise DataError(
            f'{path}, line {first}: a quote is unclosed or out of place ({error}); write "" for one inside a cell'
        ) from None


def _find_header(path: Path, separator: str) -> _Header:
    """The record with the most of the usual column names; failing that, the first as wide as most."""
    records: list[tuple[int, list[str]]] = []
    with suppress(DataError):  # it may be the wrong separator's doing; if not, reading the rows meets it again
        records.extend(islice(_records(path, separator, strict=False), _LOOK_AHEAD))
    if not records:
        return _Header(0, 0, 0, 0)
    width = median_low(len(cells) for _, cells in records)

    def merit(record: tuple[int, list[str]]) -> tuple[int, bool]:
        usual = _USUAL_NAMES.intersection(cell[:20].lower() for cell in record[1])
        return len(usual) if len(usual) > 1 else len(usual & _TEXT_NAMES), len(record[1]) >= width

    line, cells = header = max(records, key=merit)
    as_wide = sum(len(other) == len(cells) for _, other in records) if len(cells) > 1 else 0
    return _Header(merit(header)[0], as_wide, len(cells), line)


def _names(cells: list[str], origin: str) -> list[str]:
    names = [cell or f"column {number}" for number, cell in enumerate(cells, 1)]
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise DataError(f"{origin}: the header has two columns called {name[:60]!r}")
        seen.add(name)
    return names
