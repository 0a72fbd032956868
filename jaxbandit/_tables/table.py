"""Tables kept as text, so that nothing is retyped until a column's use is known."""

import contextlib
import dataclasses
import functools
import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from .._core import checks

Column = str | int

MAX_ENTRIES = 2**29
FEW_ROWS = 20  # with fewer, a pattern in the values proves nothing
LAYOUT_HINT = "set sep= if the separator is another, and skip_rows= if there is a title above"
_MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"}
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?")  # as pandas writes an index, and reads it back


class _Cells:
    """One column. Each distinct spelling is cleaned and parsed once, and only when asked for."""

    def __init__(self, column: pd.Series, decimal: str, all_text: bool) -> None:
        self._column, self._decimal, self._all_text = column, decimal, all_text

    @functools.cached_property
    def _raw(self) -> np.ndarray:
        cells = self._column.to_numpy(object)
        if self._all_text:
            return cells
        return np.where(pd.isna(cells), "", np.fromiter(map(str, cells), object))

    @functools.cached_property
    def _spellings(self) -> tuple[np.ndarray, np.ndarray]:
        return factorize(self._raw)

    @functools.cached_property
    def texts(self) -> np.ndarray:
        return np.array([_clean(text) for text in self._spellings[1]], object)

    def spread(self, per_spelling: Any) -> np.ndarray:
        return np.asarray(per_spelling)[self._spellings[0]]

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        if pd.api.types.is_numeric_dtype(self._column):
            return self._column.to_numpy(float, na_value=np.nan)
        if self._column.dtype.kind == "M":
            return np.full(len(self._column), np.nan)
        if self._decimal != ".":  # a point could now be a thousands mark, so it is not accepted
            texts = [text.replace(".", "!").replace(self._decimal, ".") for text in self.texts]
            return self.spread(list(map(_number, texts)))
        if _is_plain("".join(self._raw.tolist())):
            with contextlib.suppress(ValueError):  # all at once, unless some cell is no number
                return self._raw.astype(float)
        return self.spread(list(map(_number, self.texts)))


@dataclasses.dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # columns by position; indexed by data row, from 1
    names: list[Any] | None
    source: str
    decimal: str = "."
    by_position: bool = False  # a number picks a column, although the columns have names
    all_text: bool = False  # so that no cell needs converting

    @classmethod
    def of_frame(cls, frame: Any, source: str = "the table") -> "Table":
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"frame must be a pandas DataFrame, not {type(frame).__name__}")
        cells = frame.set_axis(range(frame.shape[1]), axis=1).set_axis(range(1, len(frame) + 1))
        return cls(cells, list(frame.columns), source)

    @functools.cached_property
    def _columns(self) -> list[_Cells]:
        return [_Cells(column, self.decimal, self.all_text) for _, column in self.cells.items()]

    @property
    def unnamed(self) -> list[int]:
        """The positions of the columns ahead of the first one that has a name."""
        names = [bool(_UNNAMED.fullmatch(str(name))) for name in self.names or ()]
        return list(range(names.index(False))) if False in names else []

    @property
    def has_numbers_for_names(self) -> bool:
        names = Table(pd.DataFrame(self.names, dtype=object), None, self.source, self.decimal)
        given = names.numbers(0)[~names.missing(0)]
        return given.size > 0 and not np.isnan(given).any()

    @property
    def _layout_hint(self) -> str:
        return f"; only one column was read, so {LAYOUT_HINT}" * (self.cells.shape[1] == 1)

    def find(self, column: Column) -> int:
        """Return a column's position. Names match in any letter case, blanks and accent form."""
        count, hint = self.cells.shape[1], self._layout_hint
        if self.names is None or (self.by_position and isinstance(column, int)):
            if type(column) is not int or not -count <= column < count:
                raise ValueError(
                    f"{self.source}: without a header a column is a position from 0 to "
                    f"{count - 1}, or from -1 backwards, not {column!r}{hint}"
                )
            return column % count
        matches = [at for at, name in enumerate(self.names) if name == column]
        if not matches and isinstance(column, str):
            matches = [at for at, name in enumerate(self.names) if _plain(name) == _plain(column)]
        if len(matches) == 1:
            return matches[0]
        problem = f"give column {column} by name, or set header=False if there are no names"
        if matches:
            problem = f"{len(matches)} columns are named {column!r}; rename one"
        elif not isinstance(column, int):
            try:
                checks.one_of("column", column, self.names)
            except ValueError as error:
                problem = f"{error} ({hint[2:] or LAYOUT_HINT})"
        raise ValueError(f"{self.source}: {problem}")

    def name(self, position: int) -> Column:
        return position if self.names is None else self.names[position]

    def error(self, position: int, where: Any, problem: str) -> ValueError:
        """Make an error that names the first cell of a column at which `where` holds."""
        row, more = self.cells.index[np.argmax(where)], int(np.sum(where)) - 1
        others = f" (and {more:,} more rows)" if more else ""
        place = f"{self.source}, column {self.name(position)!r}, data row {row}{others}"
        return ValueError(f"{place}: {self.text(position)[row]!r} {problem}")

    def text(self, position: int) -> pd.Series:
        column = self._columns[position]
        return pd.Series(column.spread(column.texts), self.cells.index, object)

    def missing(self, position: int, also: Collection[str] = ()) -> pd.Series:
        absent = pd.Series(self.among(position, {*_MISSING, *also}), self.cells.index)
        return absent if self.all_text else absent | self.cells[position].isna()

    def among(self, position: int, words: Collection[str]) -> np.ndarray:
        """Mark the cells that hold one of some lower-case words, in any letter case."""
        column = self._columns[position]
        if self.cells[position].dtype.kind in "iufM" or not np.isnan(column.numbers).any():
            return np.zeros(len(self.cells), bool)
        return column.spread([text.lower() in words for text in column.texts])

    def distinct(self, position: int) -> set[str]:
        """Return the texts that a column holds, without the missing ones."""
        return {text for text in self._columns[position].texts if text.lower() not in _MISSING}

    def numbers(self, position: int) -> np.ndarray:
        """Parse a column, with NaN wherever a cell is not a plain number."""
        return self._columns[position].numbers

    def finite_numbers(
        self, position: int, remedy: str = "correct it", skip: Any = False
    ) -> np.ndarray:
        numbers = self.numbers(position)
        if (bad := ~(np.isfinite(numbers) | np.asarray(skip))).any():
            problem = f"is not a finite number with decimal={self.decimal!r}; {remedy}"
            raise self.error(position, bad, problem + self._layout_hint)
        return numbers


def factorize(texts: Any, sort: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return each text's code, and the distinct texts."""
    # pandas 2 compares strings only up to a NUL, unless the array holds something else too.
    codes, distinct = pd.factorize(np.append(texts, np.array([None])), sort=sort)
    return codes[:-1], distinct


def _is_plain(text: str) -> bool:
    """Rule out "1_000" and the digits of other scripts, which `float` would read."""
    return text.isascii() and "_" not in text


def _number(text: str) -> float:
    try:
        return float(text) if _is_plain(text) else np.nan
    except ValueError:
        return np.nan


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _plain(name: Any) -> str:
    return " ".join(_clean(str(name)).split()).casefold()
