"""One target's rows of `evaluate`'s table, with the reason for each number that is missing."""

from typing import Any, NamedTuple

import numpy as np

from .._censoring.drift import CLEAR
from .correction import NoEstimateError
from .estimators import ESTIMATORS, Estimate, Estimators, Resolved, difference, why_no_interval
from .intervals import Range

_NOTICEABLE = 1.02  # times the width
_VALUE = "value", "ci_low", "ci_high"
_DIFFERENCE = "difference", "difference_low", "difference_high"


class Judged(NamedTuple):
    target: Resolved
    rows: np.ndarray  # a mask of those that can judge it
    left_out: list[str]  # which rows cannot
    estimate: Estimate | None = None


class Report:
    def __init__(self, estimators: Estimators, level: float) -> None:
        self._estimators, self._level, self._effective = estimators, level, 0.0
        self._values, self._differences = np.full((2, len(ESTIMATORS), 3), np.nan)
        self._notes: list[str] = []
        self.problems: list[str] = []  # the notes that call for a warning

    def value(self, judged: Judged) -> Judged:
        if judged.left_out:
            kept = f"{judged.rows.sum():,} of {len(judged.rows):,} rows"
            self._notes.append(f"judged on {kept}, without those {' or '.join(judged.left_out)}")
        try:
            estimate = self._estimators.of_target(judged.target, judged.rows)
        except NoEstimateError as error:
            self.problems.append(f"has no value: {error}" + "".join(f" ({x})" for x in self._notes))
            self._notes.clear()
            return judged
        if abs(estimate.drift.pace) > CLEAR:
            self._notes.clear()
            pace = "shorter" if estimate.drift.pace > 0 else "longer"
            left_out = [*judged.left_out, f"younger than the window, whose delays are {pace}"]
            return self.value(Judged(judged.target, judged.rows & self._estimators.final, left_out))
        self._effective = estimate.effective
        if reason := why_no_interval(estimate):
            self.problems.append(f"has no interval: {reason}")
        self._values = self._numbers(estimate, self._estimators.bounds, not reason)
        missed, level, _ = estimate.drift
        if abs(level) > CLEAR and abs(missed) > np.ptp(self._values[-1]) / 20:
            trend = "more or sooner" if level > 0 else "less or later"
            self.problems.append(f"has wider intervals, since the later rows earn {trend}")
        return judged._replace(estimate=estimate)

    def difference(self, judged: Judged, base: Judged) -> None:
        if judged.estimate is None or base.estimate is None:
            return
        rows, both = judged.rows & base.rows, (judged, base)
        own, other = (np.asarray(one.target.probabilities) for one in both)
        if np.array_equal(own, other):
            self._differences = np.zeros_like(self._differences)
            return
        try:
            pair = [
                one.estimate
                if one.estimate and np.array_equal(rows, one.rows)
                else self._estimators.of_target(one.target, rows)
                for one in both
            ]
        except NoEstimateError as error:
            shared = f"the {rows.sum():,} rows that it shares with the baseline"
            self.problems.append(f"has no difference: on {shared}, {error}")
            return
        if not all(np.array_equal(rows, one.rows) for one in both):
            self._notes.append(f"compared with the baseline on the {rows.sum():,} rows they share")
        reason = why_no_interval(pair[0]) or why_no_interval(pair[1])
        if reason and not why_no_interval(judged.estimate):
            self.problems.append(f"has no interval for its difference: {reason}")
        bounds = self._estimators.bounds
        widest = bounds.high - bounds.low
        _, low, high = self._numbers(difference(*pair), Range(-widest, widest), not reason).T
        # It is the difference of the values as they are shown, after each was kept within bounds.
        shown = np.subtract(*(self._numbers(one, bounds, False)[:, 0] for one in pair))
        self._differences = np.column_stack(
            [shown, np.minimum(low, shown), np.maximum(high, shown)]
        )

    def rows(self, name: str, differences: bool) -> list[dict[str, Any]]:
        return [
            {"target": name, "estimator": estimator}
            | dict(zip(_VALUE, self._values[at], strict=True))
            | {"effective_rows": self._effective}
            | (dict(zip(_DIFFERENCE, self._differences[at], strict=True)) if differences else {})
            | {"note": "; ".join(dict.fromkeys(self._notes + self.problems))}
            for at, estimator in enumerate(ESTIMATORS)
        ]

    def _numbers(self, estimate: Estimate, bounds: Range, intervals: bool) -> np.ndarray:
        """Return `[estimators, 3]` values and limits within `bounds`, and note any widening."""
        values = np.clip([estimate.values[x] for x in ESTIMATORS], *bounds)
        if not intervals:
            return np.column_stack([values, np.full((len(values), 2), np.nan)])
        own = self._estimators.intervals(estimate, self._level)
        both = own, self._estimators.widened(estimate, own, self._level)
        plain, wide = (np.clip([one[x] for x in ESTIMATORS], *bounds) for one in both)
        if (np.diff(wide) > _NOTICEABLE * np.diff(plain)).any():
            self._notes.append("intervals widened, in case rewards or delays change with the date")
        if estimate.weights_off:
            self._notes.append("the interval of ips widened, since the weights do not average 1")
        return np.column_stack([values, wide])
