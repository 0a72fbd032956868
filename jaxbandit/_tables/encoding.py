"""From a labelled table to covariates in the unit ball, refusing what looks like a mistake."""

import dataclasses
import re
import unicodedata
import warnings
from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from .._core import checks
from .table import FEW_ROWS, MAX_ENTRIES, Column, Table, factorize
from .totals import checked_frame

Kinds = dict[int, bool]  # whether each column that the user listed holds numbers

MAX_CATEGORIES = 1000
# Also what people write for numbers and pandas does not read: 1,5 or $1 200 or 12%.
_NUMBER_LIKE = re.compile(
    r"['(]?[-+−]?[$€£]?\s*[-+−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s*[%$€£)-]?"
)
_ID_NAME = re.compile(r"(?i:(^|[\W_])id$)|[a-z](Id|ID)$|^(index|level_0|rownames)$")
_NO_MEANING = re.compile(r"^\+|^-(?=0[.,]?0*$)|[.,]0*$")  # +1 and 1.0 are the label 1
# Colour codes, NULs, marks of no width, and a final full stop, as in UCI Adult's ">50K.".
_UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\x00\xad\u200b\u200e\u200f\u2060\ufeff]|\b\.$")
_NESTED = re.compile(  # a dict or a list, as JSON, Python or NumPy writes it
    r"""(?is)\{\s*(["'].*)?\}|\[\s*(["'\[{].*|([-+]?[\d.]+(e[-+]?\d+)?|true|false)([\s,].*)?)?\]"""
)
_IGNORE, _UNLIST = "list the column in ignore=", "take the column out of covariates="


class Encoded(NamedTuple):
    covariates: np.ndarray  # [rows, dim]
    labels: np.ndarray  # [rows]: arm numbers
    classes: list[str]


class Covariate(NamedTuple):
    """A column as the table has it."""

    name: Column
    values: np.ndarray  # numbers, or positions in `categories`
    categories: tuple[str, ...] | None


class Encoder(NamedTuple):
    """Standardises a column of numbers, or makes one of categories one-hot."""

    name: Column
    categories: tuple[str, ...] | None
    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, column: Covariate) -> Self:
        name, values, categories = column
        if categories is not None:
            return cls(name, categories)
        return cls(name, None, float(values.mean()), float(values.std() if np.ptp(values) else inf))

    def encode(self, column: Covariate) -> np.ndarray:
        """Encode a column of this table or another. A category that was not fitted is all zeros."""
        if self.categories is None:
            return (column.values - self.mean) / self.spread
        known = pd.Index(self.categories, object).get_indexer(pd.Index(column.categories, object))
        return known[column.values][:, None] == np.arange(len(self.categories))

    def refuse_other_spellings(self, column: Covariate) -> None:
        """Refuse a fitted category under another spelling, which would be encoded as zeros."""
        own, given = self.categories or (), column.categories or ()
        spellings = {_without_spelling(name): name for name in own}
        for name in sorted(set(given) - set(own)):
            if (same := spellings.get(_without_spelling(name))) is not None:
                raise ValueError(
                    f"column {self.name!r} has {name!r} where the agent was trained on {same!r}; "
                    "spell them alike"
                )


def _without_spelling(name: str) -> str:
    return _UNSEEN.sub("", unicodedata.normalize("NFKC", name).casefold())


def encoded(encoders: Sequence[Encoder], columns: Sequence[Covariate]) -> np.ndarray:
    blocks = [one.encode(column) for one, column in zip(encoders, columns, strict=True)]
    return np.column_stack(blocks).astype(float, copy=False)


def from_arrays(features: Any, labels: Any, encode: bool) -> Encoded:
    if np.ndim(features) != 2 or np.shape(labels) != np.shape(features)[:1]:
        raise ValueError(
            "Classification: features must be [rows, columns] and labels [rows], "
            f"not {list(np.shape(features))} and {list(np.shape(labels))}"
        )
    frame = features if isinstance(features, pd.DataFrame) else pd.DataFrame(np.asarray(features))
    plain = not isinstance(features, pd.DataFrame) and np.asarray(features).dtype.kind in "biuf"
    if isinstance(labels, pd.Series) and frame is features and not labels.index.equals(frame.index):
        raise ValueError("Classification: features and labels have different indexes; align them")
    labelled = frame.assign(**{"(labels)": np.asarray(labels)})
    table = Table.of_frame(labelled) if plain else checked_frame(labelled)
    numeric = list(frame.columns) if plain else ()
    return from_table(table, "(labels)", (), (), numeric, "refuse", encode)


def from_table(
    table: Table,
    label: Column,
    ignore: Sequence[Column],
    categorical: Sequence[Column],
    numeric: Sequence[Column],
    missing: str,
    encode: bool,
) -> Encoded:
    checks.one_of("value of missing", missing, ("refuse", "drop"))
    target = table.find(label)
    ignored, declared = positions(table, ignore), _declared_kinds(table, categorical, numeric)
    used = [at for at in table.cells.columns if at != target and at not in ignored]
    if not used:
        raise ValueError(f"{table.source} has no column beside the label; is sep= right?")
    for at in table.unnamed:
        if at in used and at not in declared:
            raise ValueError(
                f"{table.source}: column {at + 1} has no name, so it looks like a saved index, "
                f"which can leak the label; list {table.name(at)!r} in ignore=, or else in "
                "numeric= or categorical="
            )
    _refuse_stray_header(table)
    if missing == "drop":
        table = _drop_gaps(
            table, [target, *(x for x in used if _holds_numbers(table, x, declared))]
        )
    if (absent := table.missing(target)).any():
        raise table.error(target, absent, "is a missing label; fill it in, or set missing='drop'")
    labels, classes = _classes(table, target, declared)
    columns = covariates(table, used, categorical, numeric, _IGNORE, "set missing='drop'")
    if encode:
        numbers = in_unit_ball(encoded(list(map(Encoder.fit, columns)), columns))
    elif names := [one.name for one in columns if one.categories is not None]:
        raise ValueError(f"{table.source}: encode=False takes only numbers, which {names} are not")
    else:
        numbers = np.column_stack([one.values for one in columns]).astype(float)
    return Encoded(numbers, labels.astype(np.int32), classes)


def covariates(
    table: Table,
    used: list[int],
    categorical: Sequence[Column],
    numeric: Sequence[Column],
    omit: str = _UNLIST,
    skip: str = _UNLIST,
) -> list[Covariate]:
    """Read columns as numbers or categories. `omit` and `skip` advise on a bad column and a gap."""
    declared, columns = _declared_kinds(table, categorical, numeric), []
    for at in used:
        if not _holds_numbers(table, at, declared):
            codes, names = categories_of(table, at, at in declared, omit)
            columns.append(Covariate(table.name(at), codes, tuple(names)))
        elif (absent := table.missing(at)).any():
            raise table.error(at, absent, f"is a missing number (NaN); fill it in, or {skip}")
        else:
            values = _numbers(table, at, at in declared, omit)
            columns.append(Covariate(table.name(at), values, None))
    rows, width = len(table.cells), sum(len(one.categories or [0]) for one in columns)
    if rows * width > MAX_ENTRIES:
        raise ValueError(
            f"{table.source} encodes to {rows:,} by {width:,} numbers, and the limit "
            f"is {MAX_ENTRIES:,}; use fewer rows or columns"
        )
    return columns


def _drop_gaps(table: Table, needed: list[int]) -> Table:
    """Drop the rows with a gap in the label, `needed[0]`, or a number. Report a large loss."""
    gaps = pd.concat({at: table.missing(at) for at in needed}, axis=1)
    kept = dataclasses.replace(table, cells=table.cells[~gaps.any(axis=1)])
    worst = gaps.sum()[gaps.any()].nlargest(3)
    lost = sorted(table.distinct(needed[0]) - kept.distinct(needed[0]))
    message = (
        f"{table.source}: missing='drop' keeps {len(kept.cells):,} of {len(gaps):,} rows"
        f"{f', and none of the classes {lost[:8]}' * bool(lost)}; "
        + ", ".join(f"column {table.name(at)!r} has {n:,} gaps" for at, n in worst.items())
        + f". Fill them in, or {_IGNORE}"
    )
    if lost and len(kept.distinct(needed[0])) < 2:
        raise ValueError(message)
    if lost or len(kept.cells) < 0.9 * len(gaps):
        warnings.warn(message, stacklevel=4)
    return kept


def in_unit_ball(columns: np.ndarray) -> np.ndarray:
    """Append a constant, and scale each row to unit length."""
    rows = np.column_stack([columns, np.ones(len(columns))])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


def _declared_kinds(
    table: Table, categorical: Sequence[Column], numeric: Sequence[Column]
) -> Kinds:
    categories = dict.fromkeys(positions(table, categorical), False)
    return categories | dict.fromkeys(positions(table, numeric), True)


def positions(table: Table, columns: Column | Sequence[Column]) -> set[int]:
    """Find some columns. The name "" stands for every level of a saved index."""
    blank = [at for at in table.unnamed if table.name(at) == ""]
    return {
        at
        for column in ([columns] if isinstance(columns, str | int) else columns)
        for at in (blank if column == "" and blank else [table.find(column)])
    }


def _refuse_stray_header(table: Table) -> None:
    """Refuse a header that was read as data, which among categories would pass for a row."""
    cells = table.cells
    if len(cells) < FEW_ROWS or any(_holds_numbers(table, at, {}) for at in cells.columns):
        return
    if not (cells.iloc[1:] == cells.iloc[0]).any(axis=None):
        raise ValueError(
            f"{table.source}: data row 1 shares no value with any other row, so it looks like a "
            "header or a title; set header= or skip_rows="
        )


def _holds_numbers(table: Table, at: int, declared: Kinds) -> bool:
    """Tell whether most distinct values are numbers, so that a stray word makes no categories."""
    if at in declared:
        return declared[at]
    dtype = table.cells[at].dtype
    if isinstance(dtype, pd.CategoricalDtype) or pd.api.types.is_numeric_dtype(dtype):
        return not isinstance(dtype, pd.CategoricalDtype)
    if np.isfinite(table.numbers(at)).all():
        return True
    values = table.distinct(at)
    return 2 * sum(bool(_NUMBER_LIKE.fullmatch(text)) for text in values) >= len(values) > 0


def _numbers(table: Table, at: int, declared: bool, omit: str) -> np.ndarray:
    values = table.finite_numbers(at, f"correct it, {omit}, or list it in categorical=")
    like_id = np.ptp(values) == len(values) - 1 or _ID_NAME.search(str(table.name(at)))
    whole = len(values) >= FEW_ROWS and (values == np.rint(values)).all()
    if not declared and like_id and whole and len(pd.unique(values)) == len(values):
        problem = "looks like an ID: every row has its own whole number"
        raise table.error(at, table.text(at) != "", f"{problem}; {omit}, or list it in numeric=")
    return values


def _refuse_many_values(table: Table, at: int, count: int, declared: bool, omit: str) -> None:
    rows, limit = len(table.cells), f"the limit is {MAX_CATEGORIES:,}"
    if count > MAX_CATEGORIES or (not declared and FEW_ROWS <= rows < 2 * count):
        problem = f"looks like an ID or a measurement, with {count:,} values in {rows:,} rows"
        remedy = limit if count > MAX_CATEGORIES else "or list it in categorical="
        raise table.error(at, ~table.text(at).duplicated(), f"{problem}; {omit} ({remedy})")


def categories_of(table: Table, at: int, declared: bool, omit: str) -> tuple[np.ndarray, list[str]]:
    """Return each row's category and their sorted names. Only `declared` ones may look wrong."""
    text = table.text(at)
    codes, names = factorize(text, sort=True)
    nested = np.fromiter(map(_NESTED.fullmatch, names), bool)
    if not declared and 2 * nested.sum() > len(table.distinct(at)):
        remedy = f"make a column of each part, as pandas.json_normalize does; {omit}"
        raise table.error(at, nested[codes], f"is nested; {remedy}; or list it in categorical=")
    _refuse_many_values(table, at, len(names), declared, omit)
    alike = pd.factorize(np.array(list(map(_without_spelling, names)), object))[0]
    first_spelling = text.groupby(alike[codes]).transform("first")
    if not declared and (respelt := text != first_spelling).any():
        problem = (
            f"differs from {first_spelling[respelt.idxmax()]!r} only in letter case or width, "
            "invisible characters or a final full stop"
        )
        raise table.error(at, respelt, f"{problem}; correct it, or list the column in categorical=")
    return codes, list(names)


def _classes(table: Table, at: int, kinds: Kinds) -> tuple[np.ndarray, list[str]]:
    omit, declared = "choose another label", kinds.get(at) is False
    if _holds_numbers(table, at, kinds):
        values = table.finite_numbers(at, "correct the label, or list the column in categorical=")
        labels, distinct = pd.factorize(values, sort=True)
        classes = [f"{value:.15g}" for value in distinct]
        _refuse_many_values(table, at, len(classes), declared, omit)
        _refuse_merged_labels(table, at, labels)
    else:
        labels, classes = categories_of(table, at, declared, omit)
    if len(classes) < 2:
        raise ValueError(
            f"{table.source}: column {table.name(at)!r} must hold at least two classes"
        )
    return labels, classes


def _refuse_merged_labels(table: Table, at: int, labels: np.ndarray) -> None:
    """Refuse labels such as 1.1 and 1.10, which are one number but may be two classes."""
    text, first = table.text(at), dict[int, str]()
    for row in np.flatnonzero(~text.duplicated()):
        this = text.iloc[row]
        other = first.setdefault(labels[row], this)
        if _NO_MEANING.sub("", this) != _NO_MEANING.sub("", other):
            remedy = "spell them alike if they are one class, or list the column in categorical="
            problem = f"is the same number as the label {other!r}"
            raise table.error(at, text == this, f"{problem}; {remedy}")
