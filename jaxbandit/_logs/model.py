"""The default reward model: a GLM in which each arm departs from what all arms share.

    predictor(row, arm) = [covariates, 1, the arm's features]·shared + [covariates, 1]·own[arm]

It is fitted in float64 on the host, by Newton's method, with a standard normal prior on every
coefficient but the shared intercept. The prior pulls an arm with few rows towards the rest.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

FOLDS = 5
TEACHERS = 2  # the folds after each that train its cross-fitted policy
_MAX_HESSIAN = 2**26
_MAX_STEPS = 50
_FLAT = 1e-4  # the shared intercept's penalty, which keeps it finite if no reward has come


class Design(NamedTuple):
    covariates: np.ndarray  # [rows, width]; the last column is 1
    features: np.ndarray  # [rows, arms, dim]; dim may be 0

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.covariates[rows], self.features[rows])

    def of_arm(self, arm: int, rows: np.ndarray) -> np.ndarray:
        """Return an arm's shared regressors. Their first `width` columns are also its own."""
        return np.hstack([self.covariates[rows], self.features[rows, arm]])


class Coefficients(NamedTuple):
    shared: np.ndarray  # [width + dim]
    own: np.ndarray  # [arms, width]

    def of_arms(self) -> np.ndarray:
        """Return `[arms, width + dim]`: each arm's total coefficients of the shared regressors."""
        return self.shared + np.pad(self.own, [(0, 0), (0, len(self.shared) - self.own.shape[1])])

    def predictors(self, design: Design) -> np.ndarray:
        """Return the `[rows, arms]` linear predictors."""
        width = self.own.shape[1]
        predictors = design.covariates @ (self.shared[:width] + self.own).T
        predictors += design.features @ self.shared[width:]
        return predictors


class RewardModel:
    """A GLM of the `known` rows' rewards: logistic if all are 0 or 1, and otherwise linear."""

    def __init__(
        self,
        design: Design,
        actions: np.ndarray,
        rewards: np.ndarray,
        known: np.ndarray,
        folds: np.ndarray,
    ) -> None:
        self._folds = folds
        self.design, self.actions, self.rewards, self.known = design, actions, rewards, known
        self.binary = bool(np.isin(rewards, (0, 1)).all())
        (_, arms, dim), width = design.features.shape, design.covariates.shape[1]
        if arms * (width + dim) ** 2 > _MAX_HESSIAN:
            raise ValueError(
                f"{arms:,} arms and {width + dim:,} encoded columns are too many for the default "
                "reward model; use fewer covariates, or give your own predictions in reward_model="
            )
        self._penalty = np.where(np.arange(width + dim) == width - 1, _FLAT, 1.0)
        start = Coefficients(np.zeros(width + dim), np.zeros((arms, width)))
        self._coefficients = self._fit(known, start)

    def predictions(self) -> np.ndarray:
        """Return `[rows, arms]` mean rewards, from a fit to all the known rows."""
        return self._mean(self._coefficients.predictors(self.design))

    def held_out_predictions(self, skipped: int = 0) -> np.ndarray:
        """Return `[rows, arms]` means, each fitted without its fold and `skipped` more after it."""
        predictions = np.empty(self.design.features.shape[:2])
        for fold in range(FOLDS):
            inside = self._folds == fold
            fitted = self._fit(
                self.known & ((self._folds - fold) % FOLDS > skipped), self._coefficients
            )
            predictions[inside] = self._mean(fitted.predictors(self.design.take(inside)))
        return predictions

    def _mean(self, predictors: np.ndarray) -> np.ndarray:
        from scipy.special import expit

        return expit(predictors) if self.binary else predictors

    def _slope(self, means: np.ndarray) -> np.ndarray:
        return means * (1 - means) if self.binary else np.ones_like(means)

    def _by_arm(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for arm in range(self.design.features.shape[1]):
            rows = np.flatnonzero(wanted & (self.actions == arm))
            yield self.design.of_arm(arm, rows), self.rewards[rows]

    def _fit(self, wanted: np.ndarray, start: Coefficients) -> Coefficients:
        data = list(self._by_arm(wanted))
        fitted = start
        for _ in range(_MAX_STEPS):
            gradients, hessians = [], []
            for (x, y), theta in zip(data, fitted.of_arms(), strict=True):
                means = self._mean(x @ theta)
                gradients.append((y - means) @ x)
                hessians.append(x.T * self._slope(means) @ x)
            shared, own = self._gathered(np.array(gradients))
            downhill = Coefficients(shared - self._penalty * fitted.shared, own - fitted.own)
            step = self._solve(np.array(hessians), downhill)
            moves = zip(data, step.of_arms(), strict=True)
            most = max(np.abs(x @ move).max(initial=0) for (x, _), move in moves)
            # A full step can overshoot. One of ln(1 + most)/most always lowers the logistic loss.
            length = np.log1p(most) / most if self.binary and most > 0 else 1.0
            fitted = Coefficients(*(a + length * b for a, b in zip(fitted, step, strict=True)))
            if not self.binary or most < 1e-4:
                break
        return fitted

    def _gathered(self, gradients: np.ndarray) -> Coefficients:
        """Turn each arm's gradient in the shared regressors into that in the coefficients."""
        return Coefficients(gradients.sum(axis=0), gradients[:, : self.design.covariates.shape[1]])

    def _solve(self, hessians: np.ndarray, gradient: Coefficients) -> Coefficients:
        """Solve for Newton's step, eliminating each arm's own block by a Schur complement."""
        width = gradient.own.shape[1]
        own, coupling = hessians[:, :width, :width] + np.eye(width), hessians[:, :width]
        solved = np.linalg.solve(own, np.concatenate([coupling, gradient.own[..., None]], axis=2))
        through_arms = np.tensordot(coupling, solved, ((0, 1), (0, 1)))
        reduced = hessians.sum(axis=0) + np.diag(self._penalty) - through_arms[:, :-1]
        shared = np.linalg.solve(reduced, gradient.shared - through_arms[:, -1])
        return Coefficients(shared, solved[..., -1] - solved[..., :-1] @ shared)
