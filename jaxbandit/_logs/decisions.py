"""Tables that repeat a decision for each of its orders."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from .._tables.table import FEW_ROWS, Column, Table
from .reading import identifiers

_SAMPLE = 1000  # rows, which rule most columns out at little cost


class Orders(NamedTuple):
    """The rewards that have come. A decision may have any number of them."""

    rows: np.ndarray  # each one's row of the log
    delays: np.ndarray
    amounts: np.ndarray

    def within(self, window: float) -> "Orders":
        seen = self.delays <= window
        return Orders(*(column[seen] for column in self))

    def take(self, rows: np.ndarray) -> "Orders":
        """The orders of `log[rows]`, in which a row may be repeated."""
        order = np.argsort(self.rows, kind="stable")
        counts = np.bincount(self.rows, minlength=rows.max() + 1)
        starts, counts = (np.cumsum(counts) - counts)[rows], counts[rows]
        owners = np.repeat(np.arange(len(rows)), counts)
        taken = order[(starts - np.cumsum(counts) + counts)[owners] + np.arange(len(owners))]
        return Orders(owners, self.delays[taken], self.amounts[taken])

    def with_empty_rows(self, count: int) -> "Orders":
        """As a left join to the log's rows would list them."""
        empty = np.flatnonzero(np.bincount(self.rows, minlength=count) == 0)
        added = empty, np.full(len(empty), np.nan), np.zeros(len(empty))
        columns = [np.append(*pair) for pair in zip(self, added, strict=True)]
        return Orders(*(column[np.argsort(columns[0], kind="stable")] for column in columns))


class Decisions(NamedTuple):
    table: Table
    numbers: np.ndarray  # each row's decision, in order of first appearance
    first: np.ndarray  # each decision's first row
    alone: np.ndarray | None  # the rows that are their decision's only one, if IDs were given

    @classmethod
    def read(cls, table: Table, column: Column | None) -> Self:
        if column is None:
            return cls(table, np.arange(len(table.cells)), np.arange(len(table.cells)), None)
        numbers = identifiers(table, column, "decision")
        _, first, counts = np.unique(numbers, return_index=True, return_counts=True)
        return cls(table, numbers, first, counts[numbers] == 1)

    def once(self, values: np.ndarray, column: Any) -> np.ndarray:
        """Each decision's value in a column, on which its rows must agree."""
        if len(self.first) == len(self.numbers):
            return values
        if (differs := values != values[self.first][self.numbers]).any():
            first = self.table.cells.index[self.first[self.numbers[differs.argmax()]]]
            problem = f"differs from data row {first}, which has the same decision ID"
            remedy = "the rows of a decision may differ only in reward and reward time"
            raise self.table.error(self.table.find(column), differs, f"{problem}; {remedy}")
        return values[self.first]

    def least(self, values: np.ndarray) -> np.ndarray:
        least = values[self.first]
        np.fmin.at(least, self.numbers, values)
        return least


def refuse_undeclared_join(
    table: Table, known: Sequence[np.ndarray | None], ages: np.ndarray | None, rewarded: np.ndarray
) -> None:
    """Rows that agree on all that was `known`, and on their time or on what looks like an ID."""
    marks = {} if ages is None else {"time": ages}
    unpaid = np.flatnonzero(~rewarded)[:_SAMPLE]
    for at, column in table.cells.items() if len(unpaid) >= FEW_ROWS else ():
        if _is_id(column, unpaid, rewarded):
            marks[repr(table.name(at))] = pd.factorize(column)[0]
    for name, mark in marks.items():
        if (row := _repeat_of_paid([mark, *known], rewarded)) is not None:
            raise ValueError(
                f"{table.source}: data row {table.cells.index[row]} repeats an earlier row's "
                f"{name} and action, as only rows with rewards do, so the table looks joined to "
                "orders; name the column that identifies a decision in decision="
            )


def _is_id(column: pd.Series, unpaid: np.ndarray, rewarded: np.ndarray) -> bool:
    """Whether its values repeat in rows with rewards, and in no others."""
    try:
        return (
            column.iloc[unpaid].is_unique
            and not column[rewarded].is_unique
            and column[~rewarded].is_unique
        )
    except TypeError:  # lists, in a column that is not used
        return False


def _repeat_of_paid(keys: Sequence[np.ndarray | None], rewarded: np.ndarray) -> int | None:
    """Rows may agree by chance, but then not only those with rewards."""
    from scipy import stats

    rows = pd.DataFrame({n: values for n, values in enumerate(keys) if values is not None})
    groups = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
    sizes, paid = np.bincount(groups), np.bincount(groups, rewarded)
    repeated, all_paid = sizes > 1, (sizes > 1) & (paid == sizes)
    if all_paid.sum() <= 2 * np.count_nonzero(repeated & (paid == 0)):
        return None
    # Of the rows that are alike, at most this share would all have rewards by chance.
    if stats.binom.sf(all_paid.sum() - 1, repeated.sum(), rewarded.mean()) >= 1e-6:
        return None
    return int(np.argmax(all_paid[groups] & pd.Series(groups).duplicated()))
