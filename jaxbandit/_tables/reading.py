"""From a user's file to a table."""

import bz2
import contextlib
import csv
import dataclasses
import gzip
import io
import itertools
import json
import lzma
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from . import formats
from .table import LAYOUT_HINT, Table
from .totals import checked_frame, refuse_totals

Rows = Iterable[tuple[int, list[str]]]  # each with its line's number

MAX_FILE_BYTES = 2**29
_SNIFFED_ROWS = 100
_EXCEL_SEPARATOR = re.compile(r'("?)sep=(.)\1', re.IGNORECASE)
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1e]")


def read_table(
    path: str | os.PathLike[str],
    header: bool = True,
    sep: str | None = None,
    decimal: str = ".",
    skip_rows: int = 0,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Table:
    path = Path(path)
    if not isinstance(header, bool):
        raise TypeError(f"header must be True or False, not {header!r}")
    if not isinstance(skip_rows, int | np.integer) or skip_rows < 0:
        raise ValueError(f"skip_rows must be a number of lines, not {skip_rows!r}")
    content = _unpack(path)
    if (kind := formats.recognise_binary(content)) == "Excel":
        with formats.named_errors(path, kind):
            cells = formats.read_sheet(content, sheet, decimal)[skip_rows:]
        return _as_table(enumerate(cells, skip_rows + 1), path, header, decimal)
    if sheet is not None:
        raise ValueError(f"{path} is not an Excel workbook, so leave out sheet=")
    if kind is None:
        return _read_text(_decode(content, encoding, path), path, header, sep, decimal, skip_rows)
    with formats.named_errors(path, kind):
        frame = formats.read_binary(kind, content, encoding)
    return _of_frame(frame, path)


def _of_frame(frame: pd.DataFrame, path: Path) -> Table:
    if frame.empty:
        raise ValueError(f"{path} has no data rows")
    return dataclasses.replace(checked_frame(frame, str(path)), by_position=True)


def _unpack(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB; use a sample of rows")
    if (suffix := path.suffix.lower()) not in (".zip", *_OPENERS):
        return path.read_bytes()
    with formats.named_errors(path, f"a {suffix} file"):
        if suffix != ".zip":
            with _OPENERS[suffix](path) as file:
                return file.read()
        with zipfile.ZipFile(path) as archive:
            # Folders and hidden files, such as a Mac's ._data.csv, are not tables.
            names = [x for x in archive.namelist() if x.rpartition("/")[2][:1] not in ("", ".")]
            if len(names) != 1:
                raise ValueError(f"it must hold one table, and not {names[:8]}")
            return archive.read(names[0])


def _decode(content: bytes, encoding: str, path: Path) -> list[str]:
    try:
        head = content[: 2**16].decode(encoding, "replace")
        marked = content.startswith((b"\xff\xfe", b"\xfe\xff"))  # as UTF-16
        if not marked and len(_CONTROL.findall(head)) > len(head) / 100:
            raise ValueError(
                f"{path} is a binary file, and not Parquet, Excel, Stata or SAS; save the table as "
                "one of those or as CSV. A packed file's name must end in .gz, .bz2, .xz or .zip"
            )
        lines = list(io.TextIOWrapper(io.BytesIO(content), encoding, newline=""))
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text; set encoding=, such as 'cp1252' or 'utf-16'"
        ) from None
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}; try 'utf-8' or 'cp1252'") from None
    return [line.removeprefix("\ufeff") for line in lines[:1]] + lines[1:]


def _read_text(
    lines: list[str], path: Path, header: bool, sep: str | None, decimal: str, skip_rows: int
) -> Table:
    if lines and (declared := _EXCEL_SEPARATOR.fullmatch(lines[0].rstrip("\r\n"))):
        sep, skip_rows = sep or declared[2], max(skip_rows, 1)
    is_arff, lines = formats.recognise_text(lines) == "ARFF", lines[skip_rows:]
    if (kind := formats.recognise_text(lines)) == "JSON Lines":
        with formats.named_errors(path, kind):
            rows = _json_rows(lines, skip_rows + 1)
        return dataclasses.replace(_as_table(rows, path, True, "."), by_position=True)
    if kind is not None:
        with formats.named_errors(path, kind):
            frame = formats.read_arff(lines) if kind == "ARFF" else formats.read_libsvm(lines)
        return _of_frame(frame, path)
    try:
        sep = _find_separator(lines, header, decimal, path) if sep is None else sep
        return _as_table(_split(lines, sep, skip_rows + 1), path, header, decimal)
    except csv.Error as error:
        advice = "leave out skip_rows=, since it is ARFF" if is_arff else LAYOUT_HINT
        raise ValueError(f"{path}: {error}; {advice}") from None


def _find_separator(lines: list[str], header: bool, decimal: str, path: Path) -> str:
    """Return the one separator that splits the first rows evenly, or ask which it is."""
    first = next(filter(str.strip, lines), "")
    if formats.VOWPAL_WABBIT.match(first):
        raise ValueError(f"{path} is in Vowpal Wabbit's text format; convert it to a table")
    possible, fits = ";\t|" if decimal == "," and not header else ",;\t|", {}
    for sep in possible:
        with contextlib.suppress(csv.Error):
            rows = [row for _, row in itertools.islice(_split(lines, sep, 1), _SNIFFED_ROWS)]
            if len(widths := {len(row) for row in rows if any(row)}) == 1 and widths != {1}:
                fits[sep] = re.sub(r"\d,\d", "", " ".join(x.strip() for row in rows for x in row))
    # In "a,\tb" the tab is a blank, and in "1,5;2" the comma may be the decimal mark.
    clear = [sep for sep, cells in fits.items() if not set(cells) & (set(fits) - {decimal})]
    if len(fits) > 1 and len(clear) != 1:
        raise ValueError(
            f"{path} splits evenly at each of {list(fits)}; name the separator in sep="
        )
    return next(iter(clear or fits), max(possible, key=first.count))


def _json_rows(lines: list[str], first: int) -> Rows:
    """Return the keys, then each object's values as they are written, like a CSV file's cells."""
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
    records = {}
    for number, line in enumerate(lines, first):
        if line.strip():
            with contextlib.suppress(json.JSONDecodeError):
                records[number] = decode(line)
            if not isinstance(records.get(number), dict):
                raise ValueError(f"line {number} is not a JSON object; write one on each line")
    names = list(dict.fromkeys(itertools.chain.from_iterable(records.values())))
    cells = (["" if x is None else str(x) for x in map(one.get, names)] for one in records.values())
    return itertools.chain([(0, names)], zip(records, cells, strict=True))


def _split(lines: list[str], sep: str, first: int) -> Iterator[tuple[int, list[str]]]:
    """Split lines into cells. pandas' reader would pad a short row, and so hide the fault."""
    rows: Iterator[list[str]]
    if len(sep) == 1 and sep != " ":
        rows = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=True)
    else:
        rows = (line.split() if sep == " " else re.split(sep, line.strip()) for line in lines)
    number = first - 1
    try:
        for number, row in enumerate(rows, first):
            yield number, row
    except csv.Error as error:
        raise csv.Error(f"line {number + 1} has a stray or unclosed quote ({error})") from None


def _as_table(rows: Rows, path: Path, header: bool, decimal: str) -> Table:
    flat: list[str] = []  # a list for each row would keep the garbage collector busy
    lengths = []
    for line, row in rows:
        if any(map(str.strip, row)):
            lengths.append(len(row))
            if len(row) > lengths[0]:
                raise csv.Error(f"line {line} has {len(row)} cells, and the first {lengths[0]}")
            flat += row + [""] * (lengths[0] - len(row))
    if len(lengths) <= header:
        raise ValueError(f"{path} {'has no data rows' if lengths else 'is empty'}")
    cells = np.fromiter(flat, object, len(flat)).reshape(len(lengths), -1)
    # What is wholly blank holds no data. Without names, inner columns stay, to keep positions true.
    filled = [at for at, column in enumerate(cells.T) if any(map(str.strip, column))]
    if (short := np.array(lengths) <= filled[-1]).any():
        raise csv.Error(
            f"data row {short.argmax() + 1 - header} has too few cells; complete or remove it"
        )
    if len(filled) < cells.shape[1]:
        cells = cells[:, filled if header else slice(filled[-1] + 1)]
    names = [name.strip() for name in cells[0]] if header else None
    body = cells[int(header) :]
    frame = pd.DataFrame(body, range(1, len(body) + 1), dtype=object, copy=False)
    refuse_totals(table := Table(frame, names, str(path), decimal, all_text=True))
    return table
