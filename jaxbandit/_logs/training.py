"""What an agent keeps of the log that trained it, and how its rows are found in another log."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._censoring.delays import CensoredDelays
from .._tables.encoding import Covariate, Encoder, encoded, in_unit_ball
from .._tables.table import Column
from .reading import Arm

# The columns of an agent's `LearntRows.keys`. Rows from `learn` have only the first two.
CONTEXT, OUTCOME, TIME, LABEL, CONTENT, TABLE, USER = range(7)

_FEW_MATCHES, _FEW_CHANGES, _AGREEMENT = 5, 20, 0.9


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
    keys: np.ndarray,
    times: CensoredDelays | None,
    labels: pd.Index,
    propensities: np.ndarray,
    users: np.ndarray,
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
    added = _hash(stamps), label, _hash(contents, repeats), table, users
    return np.column_stack([keys, *(column.astype(np.uint32) for column in added)])


def user_keys(ids: pd.Series, numbers: np.ndarray) -> np.ndarray:
    """Hash each user's ID, given every row's ID and its user's number."""
    first = ids.iloc[np.unique(numbers, return_index=True)[1]].str.removesuffix(".0")
    return _hash(first.to_numpy(object)).astype(np.uint32)


def find_learnt(
    rows: np.ndarray, propensities: np.ndarray, places: np.ndarray, learnt: np.ndarray
) -> np.ndarray:
    """Mark the rows of a table whose draws an agent has learnt, given the keys of both.

    In the very table that trained it, in any order, a row is known by its content. Another export
    may keep only a row's context, its time, its label, its user or its place, so each of those is
    tried. A place may be in the table, or among the `places` that are being judged.

    Unrelated tables may share such IDs, so they count only where the rows that share them agree.
    """
    learnt = np.pad(learnt, [(0, 0), (0, rows.shape[1] - learnt.shape[1])])
    found = np.isin(rows[:, CONTENT], learnt[learnt[:, TABLE] == rows[0, TABLE], CONTENT])
    for columns in ([CONTEXT], [TIME], [CONTEXT, TIME], [LABEL]):
        ids, known = _hash(*rows[:, columns].T), _hash(*learnt[:, columns].T)
        at, then = _pairs(ids, known, learnt)
        now = rows[at, OUTCOME]
        if (
            _same_outcomes(now, then)
            or (TIME in columns and _same_until_paid(now, then))
            or (columns == [CONTEXT] and _same_arms(now, then, propensities[at]))
        ):
            found |= np.isin(ids, known)
    by_hand = learnt[learnt[:, TABLE] == 0]
    for order in (np.arange(len(rows)), places):
        at, then = _pairs(np.arange(len(order)), np.arange(len(by_hand)), by_hand)
        found[order[: len(by_hand)]] |= _same_outcomes(rows[order[at], OUTCOME], then)
    # Users whose other rows have the arms that were learnt have kept their draws.
    others = np.flatnonzero(~found)
    at, then = _pairs(rows[others, USER], learnt[:, USER], learnt, keep="first")
    if _same_arms(rows[others[at], OUTCOME], then, propensities[others[at]]):
        found |= np.isin(rows[:, USER], learnt[:, USER])
    return found


def _pairs(
    ids: np.ndarray, known: np.ndarray, learnt: np.ndarray, keep: Any = False
) -> tuple[np.ndarray, np.ndarray]:
    """Find the rows whose ID was learnt, and the outcomes learnt. `keep` is for repeated IDs."""
    at, then = (
        pd.Series(values, index)[~pd.Index(index).duplicated(keep)]
        for index, values in ((ids, np.arange(len(ids))), (known, learnt[:, OUTCOME]))
    )
    at, then = at.align(then[then != 0], join="inner")
    return at.to_numpy(), then.to_numpy()


def _same_outcomes(now: np.ndarray, then: np.ndarray, also: Any = False) -> bool:
    """Tell whether the less common outcomes agree, and `also` those that are marked."""
    telling = (now != pd.Series(now).mode().get(0)) | also
    return bool(telling.sum() >= _FEW_MATCHES and (now == then)[telling].mean() >= _AGREEMENT)


def _same_until_paid(now: np.ndarray, then: np.ndarray) -> bool:
    """Compare outcomes without the rewards that may have come since. One that paid is even."""
    now = np.where((now == then + 1) & (now % 2 == 0), then, now)
    return _same_outcomes(now, then, also=now != then)


def _same_arms(now: np.ndarray, then: np.ndarray, propensities: np.ndarray) -> bool:
    """Tell whether arms differ far less than fresh draws would, whatever became of the rewards."""
    expected, differing = np.sum(1 - propensities), np.sum((now + 1) // 2 != (then + 1) // 2)
    return bool(expected >= _FEW_CHANGES and differing <= (1 - _AGREEMENT) * expected)


def _hash(*columns: np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(dict(enumerate(columns)))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()
