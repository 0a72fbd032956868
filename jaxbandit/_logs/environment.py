"""A log's contexts with a model's rewards."""

import warnings
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.context import Context
from .._core.protocols import Environment
from .._core.values import ANY_REWARD, UNIT_INTERVAL, State
from .._numerics import draws
from ..envs._rewards import Drawn, realise
from .model import RewardModel

_GROUP, _MOST_GROUPS = 100, 20  # of amounts
_FEW = 20  # distinct rewards, with which their law cannot be called Gaussian


class Amounts(NamedTuple):
    """The log's rewards other than 0, in groups of like prediction (predictive mean matching).

    An amount is drawn from one of the two groups whose means lie around the mean that is wanted,
    with the odds that give that mean. The least and the greatest amount are groups of their own.
    """

    values: np.ndarray  # group by group
    starts: np.ndarray  # [groups], in the order of their means
    sizes: np.ndarray
    means: np.ndarray

    @classmethod
    def of(cls, amounts: np.ndarray, predicted: np.ndarray) -> Self:
        count = np.clip(len(amounts) // _GROUP, 1, _MOST_GROUPS)
        groups = np.array_split(amounts[np.argsort(predicted, kind="stable")], count)
        groups = sorted(
            [amounts.min(keepdims=True), *groups, amounts.max(keepdims=True)], key=np.mean
        )
        sizes = np.array(list(map(len, groups)), np.int32)
        starts = np.cumsum(sizes, dtype=np.int32) - sizes
        return cls(np.concatenate(groups), starts, sizes, np.array(list(map(np.mean, groups))))

    def draw(self, key: Array, wanted: Array) -> Array:
        values, starts, sizes, means = map(jnp.asarray, self)
        upper = jnp.clip(jnp.sum(means < wanted[:, None], axis=1), 1, len(means) - 1)
        low, high = means[upper - 1], means[upper]
        group = upper - (draws.uniform(key, stream=2) * (high - low) >= wanted - low)
        return values[starts[group] + draws.integer(key, 2**30, stream=3) % sizes[group]]


class Fitted(Environment):
    """Draws a log's rows with replacement, and rewards around a model's means.

    Attributes:
        contexts, means: each row's context, and its `[arms]` mean rewards.
        link: "logistic" for rewards of 0 or 1, and "linear" for others.
        noise: the model's held-out error, which is the standard deviation of Gaussian rewards.
        r2: the share of the rewards' variance that the model explains in held-out rows.
        r2_of_arms: the share that each arm's mean reward alone explains.
        chances: `[rows, arms]`, the probability of a reward other than 0. It and `amounts`, from
            which such a reward is drawn, are None if rewards are 0 or 1, or Gaussian.
    """

    contexts: Context
    means: np.ndarray
    link: str
    noise: float
    r2: float
    r2_of_arms: float
    chances: np.ndarray | None = None
    amounts: Amounts | None = None

    @property
    def reward_range(self) -> tuple[float, float]:
        if self.amounts is not None:
            return min(0.0, float(self.amounts.means[0])), max(0.0, float(self.amounts.means[-1]))
        return UNIT_INTERVAL if self.link == "logistic" else ANY_REWARD

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        row = draws.integer(key, len(self.means))
        context, means, chances = jax.tree.map(
            lambda x: jnp.asarray(x)[row], (self.contexts, self.means, self.chances)
        )
        if self.amounts is None:
            return context, means, realise(self.link, key, means, self.noise)
        amounts = self.amounts.draw(key, means / jnp.maximum(chances, 1e-30))
        return context, means, realise("logistic", key, chances) * amounts


def fit_environment(
    contexts: Context,
    actions: np.ndarray,
    rewards: np.ndarray,
    known: np.ndarray,
    fit: Callable[[np.ndarray, np.ndarray], RewardModel],
    given: np.ndarray | None,
) -> Fitted:
    """Build the environment from the `given` means, or else from `fit(rewards, rows)`."""
    final, played = rewards[known], (np.flatnonzero(known), actions[known])
    if not np.ptp(final):
        raise ValueError(f"every known reward is {final[0]:g}, so there is nothing to model")
    binary, paid = np.isin(final, (0, 1)).all(), known & (rewards != 0)
    low, high = rewards[paid].min(), rewards[paid].max()
    chances = np.full((len(rewards), contexts.arms), paid.sum() / known.sum())
    if given is not None:
        means = held_out = given
        if binary and not ((means >= 0) & (means <= 1)).all():
            raise ValueError("the rewards are 0 or 1, so reward_model must lie in [0, 1]")
    elif binary or final.all():
        model = fit(np.where(known, rewards, 0), known)
        means, held_out = model.predictions(), model.held_out_predictions()
    else:
        whether, how_much = fit(paid.astype(float), known), fit(rewards, paid)
        chances = whether.predictions()
        means = chances * how_much.predictions().clip(low, high)
        held_out = whether.held_out_predictions() * how_much.held_out_predictions().clip(low, high)

    residuals = final - held_out[played]
    fitness = _explained(actions[known], final, residuals, means)
    if binary:
        return Fitted(contexts, means, "logistic", 0.0, *fitness)
    noise = np.sqrt(np.mean(residuals**2))
    if _is_gaussian(final, residuals, means):
        return Fitted(contexts, means, "linear", noise, *fitness)
    if given is not None:
        chances = _chances_for(given, rewards[paid], chances)
    elif final.all():
        means = means.clip(low, high)
    predicted = (means / np.maximum(chances, 1e-30))[np.flatnonzero(paid), actions[paid]]
    return Fitted(
        contexts, means, "linear", noise, *fitness, chances, Amounts.of(rewards[paid], predicted)
    )


def _is_gaussian(rewards: np.ndarray, residuals: np.ndarray, means: np.ndarray) -> bool:
    """Tell whether Gaussian noise fits the log, and would give no reward of a sign it lacks."""
    from scipy import stats

    if not rewards.all() or len(np.unique(rewards)) <= _FEW:
        return False
    both_signs = rewards.min() < 0 < rewards.max()
    far_from_zero = np.abs(means).min() > 4 * residuals.std()
    return bool(both_signs or far_from_zero) and stats.jarque_bera(residuals).pvalue > 1e-4


def _chances_for(means: np.ndarray, amounts: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return the chances of a reward with which the log's amounts give a user's means."""
    low, high = amounts.min(), amounts.max()
    if means.min() < min(low, 0) or means.max() > max(high, 0):
        raise ValueError(
            f"reward_model must lie in [{min(low, 0):g}, {max(high, 0):g}], as the rewards do"
        )
    if low < 0 < high:
        return np.maximum(share, np.maximum(means / low, means / high))
    typical = amounts.mean() if share.max() < 1 else np.abs(amounts).min() * np.sign(low)
    return np.minimum(means / typical, 1)


def _explained(
    actions: np.ndarray, rewards: np.ndarray, residuals: np.ndarray, means: np.ndarray
) -> tuple[float, float]:
    """Return R² of the model and of the arms' means, and warn if the model is no better."""
    # Each row is predicted by the other rows of its arm, and by one row at the overall mean.
    sums, counts = np.bincount(actions, rewards)[actions], np.bincount(actions)[actions]
    by_arm = (sums - rewards + rewards.mean()) / counts
    r2, r2_of_arms = (1 - np.mean(x**2) / rewards.var() for x in (residuals, rewards - by_arm))
    if r2 <= max(0, r2_of_arms if np.ptp(means, axis=0).any() else 0):
        warnings.warn(
            f"the reward model explains {r2:.2%} of the variance of held-out rewards, and the "
            f"arms' means alone {r2_of_arms:.2%}: what this environment's contexts seem to "
            "tell is the model's noise; use fewer covariates, or more rows",
            stacklevel=4,
        )
    return r2, r2_of_arms
