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

    def take(self, rows: np.ndarray, keep_empty: bool = False) -> "Orders":
        """Return the orders of `log[rows]`. `keep_empty` makes it a left join."""
        left = pd.DataFrame({"rows": rows, "place": np.arange(len(rows))})
        joined = left.merge(pd.DataFrame(self._asdict()), "left", "rows")
        joined = joined.fillna({"amounts": 0.0}) if keep_empty else joined.dropna()
        return Orders(*(joined[name].to_numpy() for name in ("place", "delays", "amounts")))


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
        """Return each decision's value in a column, on which its rows must agree."""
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
    """Refuse rewarded rows that repeat all that was `known`, and a time or an ID."""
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
    """Tell whether a column's values repeat in rows with rewards, and in no others."""
    try:
        return (
            column.iloc[unpaid].is_unique
            and not column[rewarded].is_unique
            and column[~rewarded].is_unique
        )
    except TypeError:  # lists, in a column that is not used
        return False


def _repeat_of_paid(keys: Sequence[np.ndarray | None], rewarded: np.ndarray) -> int | None:
    """Find a repeated row, if repeats fall on rewarded rows too often to be chance."""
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
