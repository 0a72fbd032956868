"""A log's columns, checked."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from .._tables import encoding
from .._tables.table import Column, Table, factorize

Arm = str | int | float

_INTEGER = re.compile(r"(0|-?[1-9]\d*)(\.0+)?")
_DECIMAL = re.compile(r"[-+]?(0|[1-9]\d*)([.,]\d+)?")
_NO_PROPENSITIES = (
    "a log needs propensities: for each row, the probability with which its action was chosen. "
    "Without them, an arm that is better cannot be told from one that was shown to better "
    "customers. Name their column in propensity=; or, if every action was drawn evenly at random, "
    "give that probability, as in propensity=0.25"
)


def actions(
    table: Table, name: Column, categorical: Sequence[Column]
) -> tuple[np.ndarray, list[Arm]]:
    """Return each row's arm number, and the sorted arms. A frame's text stays text."""
    at = table.find(name)
    column, declared = table.cells[at], at in encoding.positions(table, categorical)
    if (absent := table.text(at) == "" if declared else table.missing(at)).any():
        problem = "is a missing action; if it is an arm's name, list the column in categorical="
        raise table.error(at, absent, problem)
    codes, names = encoding.categories_of(table, at, declared, "choose another action=")
    firsts = np.unique(codes, return_index=True)[1]
    arms: list[Arm] = list(names)
    if not table.all_text:
        given = pd.Series(column.iloc[firsts].tolist())
        arms = given.tolist() if pd.api.types.is_numeric_dtype(given) else arms
    elif all(map(_DECIMAL.fullmatch, names)):  # 007 and 1E5 are names
        numbers = table.numbers(at)[firsts]
        if np.isfinite(numbers).all() and all(map(_INTEGER.fullmatch, names)):
            arms = [int(name.partition(".")[0]) for name in names]  # long IDs do not fit a float
        elif np.isfinite(numbers).all() and len(set(numbers)) == len(names):
            arms = numbers.tolist()
    ordered = sorted(set(arms))
    if len(ordered) < 2:
        raise ValueError(f"{table.source}: column {table.name(at)!r} must hold at least two arms")
    return np.array([ordered.index(arm) for arm in arms], np.int32)[codes], ordered


def arm_numbers(arms: list[Arm], labels: Iterable[object]) -> list[int]:
    """Return each label's arm number, or -1. The arm 3 may be written as 3, 3.0 or "3"."""
    numbers: dict[object, int] = {str(arm): number for number, arm in enumerate(arms)}
    numbers |= {arm: number for number, arm in enumerate(arms)}
    texts = [str(label).strip() for label in labels]
    values = pd.to_numeric(np.array(texts, object), errors="coerce").tolist()
    pairs = zip(texts, values, strict=True)
    return [numbers.get(text, numbers.get(value, -1)) for text, value in pairs]


def propensities(table: Table, column: Column | float | None) -> np.ndarray:
    if isinstance(column, float | np.floating):
        if not 0 < column <= 1:
            raise ValueError(f"propensity must lie in (0, 1], not {column}")
        return np.full(len(table.cells), column, float)
    if column is None or table.missing(at := table.find(column)).all():
        raise ValueError(f"{table.source}: {_NO_PROPENSITIES}")
    values = table.finite_numbers(at, "every row needs its propensity, as a number in (0, 1]")
    if (outside := (values <= 0) | (values > 1)).any():
        problem = "is not a propensity: the probability of the action taken must lie in (0, 1]"
        raise table.error(at, outside, problem)
    return values


def rewards(
    table: Table, column: Column, came: np.ndarray | None, may_be_empty: np.ndarray | None
) -> np.ndarray:
    """Read the rewards, with 0 where none has come. `came` marks the rows with a reward time."""
    at, values = table.find(column), amounts(table, column)
    absent = table.missing(at).to_numpy()
    table.finite_numbers(at, "write a number, true or false", absent | np.isfinite(values))
    if came is None:
        missing = absent if may_be_empty is None else absent & ~may_be_empty
        remedy = "write 0 for none, or give reward_time= if it may yet come"
    else:
        missing, remedy = absent & came, "the row has a reward time, so it needs a reward"
    if missing.any():
        raise table.error(at, missing, f"is a missing reward; {remedy}")
    if came is not None and (undated := ~came & ~absent & (values != 0)).any():
        raise table.error(at, undated, "is a reward with no reward time; fill that in")
    return np.where(absent, 0.0, values)


def amounts(table: Table, column: Column) -> np.ndarray:
    """Parse numbers, with true as 1, false as 0, and NaN for anything else."""
    at = table.find(column)
    words = [table.among(at, ("true", "yes")), table.among(at, ("false", "no"))]
    return np.select(words, [1.0, 0.0], table.numbers(at))


def identifiers(table: Table, column: Column, kind: str) -> np.ndarray:
    """Number each row's ID, in order of first appearance."""
    at = table.find(column)
    if (absent := table.missing(at)).any():
        raise table.error(at, absent, f"is a missing {kind}; give the row an ID, if only its own")
    cells = table.cells[at]
    if pd.api.types.is_numeric_dtype(cells):
        return pd.factorize(cells)[0]
    return factorize(table.text(at))[0]


def covariate_columns(
    table: Table, names: Sequence[Column], outcomes: Sequence[Column | None]
) -> list[int]:
    """Find the covariates' columns, refusing `outcomes`, which came after the action."""
    listed = [names] if isinstance(names, str | int) else names
    used = list(dict.fromkeys(map(table.find, listed)))
    for outcome in outcomes:
        if outcome is not None and table.find(outcome) in used:
            raise ValueError(
                f"{outcome!r} cannot be a covariate: it was not known before the action was chosen"
            )
    return used


def covariates(
    table: Table,
    used: list[int],
    categorical: Sequence[Column],
    numeric: Sequence[Column],
    encode: bool,
) -> list[encoding.Covariate]:
    if encode and used:
        return encoding.covariates(table, used, categorical, numeric)
    remedy = "correct it, or leave out encode=False"
    return [
        encoding.Covariate(table.name(at), table.finite_numbers(at, remedy), None) for at in used
    ]


def standardised(values: np.ndarray) -> np.ndarray:
    """Standardise each entry of the last axis, over all other axes. A constant becomes 0."""
    axes = tuple(range(values.ndim - 1))
    spread = np.where(np.ptp(values, axes) > 0, values.std(axes), np.inf)
    return (values - values.mean(axes)) / spread
