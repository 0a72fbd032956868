"""Four estimators of a target's value, on the rows that can judge it.

Three are the mean of one term for each row. The terms are arranged so that their spread is the
estimator's, to first order, and the difference of two targets' terms is then a paired one.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from .._censoring.drift import Drift
from .correction import Corrected, NoEstimateError, corrected
from .intervals import Range, extreme, interval, large
from .log import Log

ESTIMATORS = ("ips", "snips", "dm", "dr")

_FEW = 10  # effective rows or users
_ROUNDING = 0.02  # of propensities, which may move the mean weight this much


class Resolved(NamedTuple):
    """A target's probabilities, and its own reward model's predictions if it needs them."""

    probabilities: np.ndarray | None  # [rows or 1, arms]; None for the logging policy
    predictions: np.ndarray | None = None  # where it needs a reward model of its own


class DriftAllowance(NamedTuple):
    """How far to widen an interval, in case rewards or delays have changed with the date.

    A test misses some changes that matter, so the allowance grows with the evidence, from one
    standard error to two. The constants were set by simulation.
    """

    below: float  # from 0 to 1: that young rows' rewards come sooner, and the value is too high
    above: float
    most: float  # how far other delays could move the value
    missed: float  # and how far the young rows' other rate of rewards would

    @classmethod
    def of(cls, rewards: Corrected) -> Self:
        missed, *scores = rewards.drift
        evidence = (
            np.hypot(*np.maximum(scores, 0)),
            np.hypot(*np.minimum(scores, 0)),
            abs(scores[0]),
        )
        below, above, rate = np.clip(np.subtract(evidence, 1), 0, 1)
        return cls(below, above, 3 * rewards.imputed, 1.5 * rate * missed)

    def less(self, other: Self) -> Self:
        sides = max(self.below, other.above), max(self.above, other.below)
        return type(self)(*sides, self.most + other.most, self.missed - other.missed)

    def stretch(self, own: Range, settled: Range) -> Range:
        """Stretch an interval towards the old rows', which holds whatever the delays have done."""
        down = self.below * np.clip(own.low - settled.low, 0, self.most)
        up = self.above * np.clip(settled.high - own.high, 0, self.most)
        return Range(own.low - max(down, -self.missed), own.high + max(up, self.missed))


class Estimate(NamedTuple):
    """The four estimates of a value or a difference, with what their intervals need."""

    values: dict[str, float]
    terms: dict[str, np.ndarray]  # for all but dm
    weights: np.ndarray
    users: np.ndarray | None  # numbered from 0
    effective: float  # rows
    independent: float  # effective rows or users, whichever are fewer
    extra: Range  # how far from the mean one more row's term could lie
    weights_off: bool  # whether their mean is too far from 1 for ips to be trusted alone
    drift: Drift
    allowance: DriftAllowance
    settled: Callable[[], "Estimate | None"]  # the same, from the rows as old as the window


class Estimators:
    """Estimates targets' values on one log, sharing its rewards and its reward model."""

    def __init__(self, log: Log, window: float | None, predictions: np.ndarray | None) -> None:
        self._log, self._window = log, window
        self._seen, self.final = log._outcomes(window)
        self._given = predictions
        self._binary = bool(np.isin(self._seen, (0, 1)).all())
        self._rewards = Range(0.0, 1.0) if self._binary else _far_rewards(self._seen[self.final])
        low = 0.0 if self._seen.min() >= 0 else -np.inf
        self.bounds = Range(low, 1.0 if self._binary else np.inf)

    @functools.cached_property
    def _shared_predictions(self) -> np.ndarray:
        return self.predictions(np.zeros(len(self._log), bool))

    def predictions(self, trained: np.ndarray, skipped_folds: int = 0) -> np.ndarray:
        """Predict rewards without the rows that `trained` a target, so as not to share its luck."""
        if self._given is not None:
            return np.broadcast_to(self._given, (len(self._log), len(self._log.arms)))
        model = self._log._model(self._seen, self.final & ~trained)
        return model.held_out_predictions(skipped_folds)

    def of_target(self, target: Resolved, wanted: np.ndarray) -> Estimate:
        (probabilities, predictions), log, rows = target, self._log, np.flatnonzero(wanted)
        if len(rows) < 2:
            raise NoEstimateError("no rows are left to judge it on")
        users = None if log._users is None else np.unique(log._users[rows], return_inverse=True)[1]
        if probabilities is None:
            return self._of_logging_policy(rows, users)
        predictions = self._shared_predictions if predictions is None else predictions
        part = slice(None) if wanted.all() else rows  # a slice copies nothing
        if len(probabilities) == 1:
            weights = probabilities[0, log.actions[part]] / log.propensities[part]
            direct = (predictions @ probabilities[0])[part]
        else:
            direct = np.einsum("ra,ra->r", probabilities, predictions)[part]
            weights = probabilities[rows, log.actions[part]] / log.propensities[part]
            probabilities = probabilities[part]
        weights_off = _check_weights(weights, users)
        rewards = Corrected(weights * self._seen[part])
        if self._window is not None:
            times, orders = log._delayed()
            if not wanted.all():
                times, orders = times.take(rows), orders.take(rows)
            given = log.actions[part], weights, probabilities, log.arms, users
            rewards = corrected(times, orders, self._window, *given)
        terms = {
            "ips": rewards.terms,
            "snips": _ratio(rewards.terms, weights),
            "dr": direct + rewards.terms - weights * predictions[rows, log.actions[part]],
        }
        estimate = self._estimate(terms, direct.mean(), weights, users, rewards, weights_off)
        return estimate._replace(settled=functools.partial(self._settled, target, wanted))

    def _settled(self, target: Resolved, wanted: np.ndarray) -> Estimate | None:
        try:
            return self.of_target(target, wanted & self.final)
        except NoEstimateError:
            return None

    def _of_logging_policy(self, rows: np.ndarray, users: np.ndarray | None) -> Estimate:
        seen = self._seen[rows]
        terms = dict.fromkeys(("ips", "snips", "dr"), seen)
        return self._estimate(terms, seen.mean(), np.ones(len(rows)), users, Corrected(seen), False)

    def _estimate(
        self,
        terms: dict[str, np.ndarray],
        direct: float,
        weights: np.ndarray,
        users: np.ndarray | None,
        rewards: Corrected,
        weights_off: bool,
    ) -> Estimate:
        values = {name: float(column.mean()) for name, column in terms.items()}
        values["dm"] = float(direct)
        effective = independent = _effective(weights)
        weight = large(weights) * rewards.inflation
        if users is not None:
            independent = min(effective, _effective(np.bincount(users, weights)))
            if not np.ptp(self._seen[self.final]):  # nothing shows how alike a user's rewards are
                weight = large(np.bincount(users, weights)) * rewards.inflation
        middle = np.clip(values["snips"], *self._rewards)
        extra = Range(*(weight * (far - middle) for far in self._rewards))
        weights_off |= not self.bounds.low <= values["ips"] <= self.bounds.high
        drifts = rewards.drift, DriftAllowance.of(rewards), lambda: None
        described = effective, independent, extra, weights_off, *drifts
        return Estimate(values, terms, weights, users, *described)

    def intervals(self, estimate: Estimate, level: float) -> dict[str, Range]:
        """Return the confidence intervals, unclipped and with no allowance for drift."""
        # Rewards of 0 and 1 have no variance to estimate apart from their mean.
        exact = self._binary and estimate.users is None
        freedom = np.inf if exact else max(estimate.independent - 1, 1)
        found = {
            name: interval(terms, estimate.extra, estimate.users, level, freedom)
            for name, terms in estimate.terms.items()
        }
        if estimate.weights_off:
            found["ips"] = _hull(*found["ips"], *found["snips"])
        # Only dr can tell how wrong the model is, so dm has no interval of its own.
        found["dm"] = _hull(*found["dr"], estimate.values["dm"])
        return found

    def widened(self, estimate: Estimate, own: dict[str, Range], level: float) -> dict[str, Range]:
        """Widen an estimate's `own` intervals by its allowance for drift."""
        if not (estimate.allowance.below or estimate.allowance.above):
            return own
        settled, unknown = estimate.settled(), Range(-np.inf, np.inf)
        old = {} if settled is None or why_no_interval(settled) else self.intervals(settled, level)
        return {x: estimate.allowance.stretch(own[x], old.get(x, unknown)) for x in own}


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Subtract one estimate from another on the same rows, row by row."""
    weights = first.weights - second.weights
    # One more row could raise the first or lower the second, by as much as they differ.
    up, down = (large(weights) or large(-weights)), (large(-weights) or large(weights))
    up, down = (
        (part / large(one.weights) if part else 1.0) for part, one in ((up, first), (down, second))
    )
    extra = Range(
        min(up * first.extra.low, -down * second.extra.high),
        max(up * first.extra.high, -down * second.extra.low),
    )

    def settled() -> Estimate | None:
        one, other = first.settled(), second.settled()
        return one and other and difference(one, other)

    return first._replace(
        values={name: first.values[name] - second.values[name] for name in first.values},
        terms={name: first.terms[name] - second.terms[name] for name in first.terms},
        independent=min(first.independent, second.independent),
        extra=extra,
        weights_off=first.weights_off or second.weights_off,
        allowance=first.allowance.less(second.allowance),
        settled=settled,
    )


def why_no_interval(estimate: Estimate) -> str | None:
    """Say why an estimate has too few effective rows or users for an interval, if so."""
    rows = len(estimate.weights)
    if estimate.effective < min(_FEW, rows / 4):
        return f"poor overlap with the log, {estimate.effective:.1f} effective rows of {rows:,}"
    if estimate.independent < min(_FEW, estimate.effective):
        return f"only {estimate.independent:.1f} effective users"
    return None


def _check_weights(weights: np.ndarray, users: np.ndarray | None) -> bool:
    """Refuse importance weights whose mean is clearly not 1. Return whether it is suspect."""
    if not weights.any():
        raise NoEstimateError("it has no overlap with the log, which never played what it plays")
    count, off = len(weights), abs(weights.mean() - 1)
    # Their variance is the target's mean weight, less 1. That holds if few heavy rows were drawn.
    variance = max(weights.var(), weights @ weights / weights.sum() - 1)
    if users is not None:
        variance = max(variance, np.sum(np.bincount(users, weights - weights.mean()) ** 2) / count)
    error = np.sqrt(variance / count)
    if off > max(4.5 * error, _ROUNDING):
        raise NoEstimateError(
            f"it has poor overlap with the log, or the propensities are wrong: its weights average "
            f"{weights.mean():.3g} and not 1. It may play arms where the logging policy never would"
            + ". If each user kept one arm, name their column in user="
            * (users is None)
        )
    return bool(off > 2.5 * error or off > 0.2)


def _far_rewards(rewards: np.ndarray) -> Range:
    """Return a low and a high reward, such as one more row might have."""
    mean = rewards.mean()
    if not np.ptp(rewards):
        return Range(min(mean, 0), max(mean, 0))
    return Range(mean - extreme(mean - rewards), mean + extreme(rewards - mean))


def _effective(weights: np.ndarray) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Linearise mean(above)/mean(below) into a term for each row, by the delta method."""
    ratio = above.mean() / below.mean()
    return ratio + (above - ratio * below) / below.mean()


def _hull(*points: float) -> Range:
    return Range(min(points), max(points))
