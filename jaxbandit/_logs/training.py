"""What an agent keeps of the log that trained it, and how its rows are found in another log."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._censoring.delays import CensoredDelays
from .._tables.encoding import Covariate, Encoder, encoded, in_unit_ball
from .._tables.table import Column
from .reading import Arm

# The columns of an agent's `LearntRows.keys`. Rows from `learn` have only the first two.
CONTEXT, OUTCOME, TIME, LABEL, CONTENT, TABLE = range(6)

_FEW_MATCHES, _AGREEMENT = 5, 0.9
Compared = tuple[pd.Series, pd.Series, int]  # a log's outcomes, an agent's, and how many must tell


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How an agent from `Log.train` reads a log. It is a static part of the agent."""

    arms: tuple[Arm, ...]
    names: tuple[Column, ...]  # of the covariates
    encoders: tuple[Encoder, ...] | None  # None if the agent saw them as they are

    def covariates(self, given: Sequence[Covariate]) -> np.ndarray:
        """Encode another log's columns as the agent's own were."""
        by_name = {column.name: column for column in given}
        if absent := [name for name in self.names if name not in by_name]:
            raise ValueError(
                f"the agent was trained on the covariates {list(self.names)}, and this log lacks "
                f"{absent}; list them in covariates="
            )
        columns = [by_name[name] for name in self.names]
        for at, column in enumerate(columns):
            was_numbers = self.encoders is None or self.encoders[at].categories is None
            if was_numbers != (column.categories is None):
                kind, option = (
                    ("numbers", "numeric") if was_numbers else ("categories", "categorical")
                )
                raise ValueError(
                    f"the agent was trained on {column.name!r} as {kind}; list it in {option}="
                )
            if self.encoders is not None and not was_numbers:
                self.encoders[at].refuse_other_spellings(column)
        if self.encoders is None:
            return unencoded(columns)
        return in_unit_ball(encoded(self.encoders, columns))


def unencoded(columns: Sequence[Covariate]) -> np.ndarray:
    return np.column_stack([column.values for column in columns])


def table_keys(
    keys: np.ndarray, times: CensoredDelays | None, labels: pd.Index, propensities: np.ndarray
) -> np.ndarray:
    """Add the columns from TIME on to a whole table's `row_keys`, rounded to outlast a file."""
    stamps = np.zeros(len(labels))
    if times is not None:
        shown: Any = times.before_end(times.ages)
        stamps = shown.as_unit("s").asi8 if times.dated else shown.round(6)
    contents = _hash(*keys.T, stamps, propensities.astype(np.float32))
    repeats = pd.Series(contents).groupby(contents).cumcount().to_numpy()
    label = pd.util.hash_pandas_object(labels, index=False).to_numpy()
    table = np.full(len(labels), contents.sum() | np.uint64(1))
    added = _hash(stamps), label, _hash(contents, repeats), table
    return np.column_stack([keys, *(column.astype(np.uint32) for column in added)])


def find_learnt(rows: np.ndarray, places: np.ndarray, learnt: np.ndarray) -> np.ndarray:
    """Mark the rows of a table that an agent has learnt, given the keys of both.

    In the very table that trained it, in any order, a row is known by its content. Another export
    may keep only a row's context, its time, its label or its place, so each of those is tried.
    A place may be in the table, or among the `places` that are being judged.
    """
    learnt = np.pad(learnt, [(0, 0), (0, rows.shape[1] - learnt.shape[1])])
    found = np.isin(rows[:, CONTENT], learnt[learnt[:, TABLE] == rows[0, TABLE], CONTENT])
    for columns, comparable in (
        ([CONTEXT], _outcomes),
        ([CONTEXT], _arms),
        ([TIME], _outcomes_then),
        ([CONTEXT, TIME], _outcomes_then),
        ([LABEL], _outcomes),
    ):
        ids, learnt_ids = _hash(*rows[:, columns].T), _hash(*learnt[:, columns].T)
        found |= _match(ids, rows, learnt_ids, learnt, comparable)
    by_hand = learnt[learnt[:, TABLE] == 0]

    def in_order(keys: np.ndarray) -> np.ndarray:
        return _match(np.arange(len(keys)), keys, np.arange(len(by_hand)), by_hand, _outcomes)

    found[places] |= in_order(rows[places])
    return found | in_order(rows)


def _outcomes(now: pd.Series, learnt: pd.Series) -> Compared:
    return now, learnt, _FEW_MATCHES


def _outcomes_then(now: pd.Series, learnt: pd.Series) -> Compared:
    """Take back the rewards that may have come since. An outcome that paid is even."""
    return now.mask((now == learnt + 1) & (now % 2 == 0), learnt), learnt, _FEW_MATCHES


def _arms(now: pd.Series, learnt: pd.Series) -> Compared:
    """Leave out the rewards, which may have been shifted or refunded. Arms alone tell less."""
    return (now + 1) // 2, (learnt + 1) // 2, 4 * _FEW_MATCHES


def _match(
    ids: np.ndarray,
    rows: np.ndarray,
    learnt_ids: np.ndarray,
    learnt: np.ndarray,
    comparable: Callable[[pd.Series, pd.Series], Compared],
) -> np.ndarray:
    """Mark the rows whose ID was learnt, provided that the IDs name the same rows in both tables.

    Unrelated tables may share IDs, such as row numbers. Only the same rows also agree on their
    outcomes, the less common ones included.
    """
    own, other = (
        pd.Series(keys[:, OUTCOME], index)[~pd.Index(index).duplicated(keep=False)]
        for index, keys in ((ids, rows), (learnt_ids, learnt))
    )
    own, other, needed = comparable(*own.align(other[other != 0], join="inner"))
    telling = (own != own.mode().get(0)) | (own != other)
    if telling.sum() < needed or (own == other)[telling].mean() < _AGREEMENT:
        return np.zeros(len(ids), bool)
    return np.isin(ids, learnt_ids)


def _hash(*columns: np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(dict(enumerate(columns)))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()
