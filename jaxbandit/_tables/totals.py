"""Refusing a row of totals, whose sums would pass for one more measurement."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .table import FEW_ROWS, Table

_TOTAL = re.compile(r"\W*((grand|sub)[ -]?)?(totals?|sum)\W*", re.IGNORECASE)
# These are also ordinary values, so the row's numbers must agree.
_SUMMARY = re.compile(r"\b((sub)?totals?|sum|all|overall|mean|average)\b", re.IGNORECASE)
_EDGE_ROWS = 8  # how far from either end of a table summaries are looked for


def checked_frame(frame: Any, source: str = "the table") -> Table:
    """Make a table of a DataFrame, refusing totals even if only its index names them."""
    if isinstance(frame, Table):  # a file, checked when it was read
        return frame
    table = Table.of_frame(frame, source)
    if not pd.api.types.is_numeric_dtype(frame.index):
        labels = frame.index.get_level_values(0).astype(object)
        indexed = frame.set_axis(range(len(frame))).copy(deep=False)
        indexed.insert(0, "(index)", labels, allow_duplicates=True)
        refuse_totals(Table.of_frame(indexed, source))
    refuse_totals(table)
    return table


def refuse_totals(table: Table) -> None:
    if len(rows := np.arange(len(table.cells))) < 2:
        return
    edges = dict.fromkeys([*rows[-_EDGE_ROWS:], *rows[:_EDGE_ROWS]])
    words = {row: found for row in edges if (found := list(_summary_words(table, row)))}
    plain = ~np.isin(rows, list(words))
    for row, found in words.items():
        first, last = not plain[:row].any(), not plain[row:].any()
        # Other summaries, and a footer's further lines, are not among what a row sums up.
        summed = [rows != row, plain] if first or last else []
        summed += [plain & (rows < row)] * int(row >= len(rows) - _EDGE_ROWS)
        polls = [list(_agreement(table, row, others, 1e-3, means=True)) for others in summed]
        agrees = any(2 * sum(votes) >= len(votes) > 0 for votes in polls)
        for at, says_total in found:
            if agrees or (says_total and last and row > 0):
                raise table.error(at, rows == row, "starts a row of totals; remove the row")
    sums = _agreement(table, -1, rows < rows[-1], 1e-9, means=False)
    if len(rows) >= FEW_ROWS and next(sums, False) and all(sums):
        raise ValueError(
            f"{table.source}: data row {len(rows)} holds the sums of the rows above, so it looks "
            "like a row of totals; remove the row"
        )


def _summary_words(table: Table, row: int) -> Iterator[tuple[int, bool]]:
    """Yield each column where only this row names a summary, and if "Total" opens the row."""
    cells = table.cells.iloc[row]
    texts = ["" if gap else str(x).strip() for x, gap in zip(cells, cells.isna(), strict=True)]
    for at, text in enumerate(texts):
        if _SUMMARY.search(text) and (table.text(at) == text).sum() == 1:
            yield at, bool(_TOTAL.fullmatch(text)) and not any(texts[:at])


def _agreement(
    table: Table, row: int, summed: np.ndarray, tolerance: float, means: bool
) -> Iterator[bool]:
    """Yield, for each column that can tell, whether `row` sums up the rows `summed`."""
    for at in table.cells.columns:
        numbers = table.numbers(at)
        others = numbers[summed & np.isfinite(numbers)]
        if np.isfinite(numbers[row]) and np.count_nonzero(others) >= 2:
            # Ordinary rows often hold a zero, or a mean that is also one of the values.
            sums = [others.sum()] if others.sum() else []
            sums += [others.mean()] if means and others.mean() not in others else []
            yield bool(np.isclose(numbers[row], sums, tolerance, 0).any())
