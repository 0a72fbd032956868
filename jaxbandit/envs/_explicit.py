"""Environments whose rounds the user spells out."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import checks
from .._core.context import Context, Values
from .._core.protocols import Environment
from .._core.values import ANY_REWARD, Spec, State
from ._rewards import BinaryRewards, Drawn, Returned, from_function, realise


class Bernoulli(BinaryRewards):
    """Context-free arms with rewards in {0, 1}.

    Args:
        means: `[arms]` probabilities of success.
    """

    means: Values

    def validate(self) -> None:
        checks.array(self, "means", "arms")
        checks.within_unit_interval(self, "means")

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        means = jnp.asarray(self.means, float)
        return self._with_rewards(key, Context(arms=len(means)), means)


class Gaussian(Environment):
    """Context-free arms with normal rewards.

    Args:
        means: `[arms]`.
        sd: the standard deviation of a reward: one number, or one for each arm.
    """

    means: Values
    sd: float | Values = 1.0

    def validate(self) -> None:
        checks.array(self, "means", "arms")
        if np.ndim(self.sd):
            checks.array(self, "sd", "arms", arms=np.shape(self.means)[0])
            if not checks.is_traced(self.sd):
                checks.every(self, "sd", np.asarray(self.sd) >= 0, "not be negative")
        else:
            checks.number(self, "sd", at_least=0)

    @property
    def reward_range(self) -> tuple[float, float] | None:
        return None if checks.is_traced(self.sd) or not np.any(self.sd) else ANY_REWARD

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        means, sd = jnp.asarray(self.means, float), jnp.asarray(self.sd, float)
        return Context(arms=len(means)), means, realise("linear", key, means, sd)


class Table(Environment):
    """Replays given rounds, the same for every seed: any oblivious adversary.

    Args:
        features: `[rounds, arms, dim]`, or None.
        rewards: `[rounds, arms]`.
        means: `[rounds, arms]`, which regret is measured in; by default the rewards.
        covariates, index, available: `[rounds, dim]`, `[rounds]` and `[rounds, arms]`.
    """

    features: Any
    rewards: Any
    _: KW_ONLY
    means: Any = None
    covariates: Any = None
    index: Any = None
    available: Any = None

    def validate(self) -> None:
        checks.array(self, "rewards", "rounds", "arms")
        rounds, arms = np.shape(self.rewards)
        layouts = {
            "features": ("arms", "dim"),
            "means": ("arms",),
            "covariates": ("dim",),
            "index": (),
            "available": ("arms",),
        }
        for name, axes in layouts.items():
            if getattr(self, name) is not None:
                checks.array(self, name, "rounds", *axes, finite=True, rounds=rounds, arms=arms)
        if isinstance(self.index, np.ndarray):
            checks.every(self, "index", (self.index >= 0) & (self.index % 1 == 0), "count from 0")
        if isinstance(self.available, np.ndarray):
            checks.every(self, "available", np.isin(self.available, (0, 1)), "be true or false")
            if not (some := self.available.any(axis=1)).all():
                raise checks.fail(
                    self,
                    f"no arm is available in round {np.argmin(some) + 1}; every round needs one",
                )

    @property
    def reward_range(self) -> tuple[float, float]:
        playable = (
            self.rewards if self.available is None else self.rewards[self.available.astype(bool)]
        )
        return float(playable.min()), float(playable.max())

    def init(self, key: Array, spec: Spec) -> State:
        if len(self.rewards) < spec.horizon:
            raise checks.fail(
                self,
                f"it has {len(self.rewards):,} rounds, fewer than the horizon of {spec.horizon:,}; "
                "lower the horizon",
            )
        return ()

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        row = jax.tree.map(lambda rounds: jnp.asarray(rounds)[t - 1], self)
        index = None if row.index is None else row.index.astype(jnp.int32)
        context = Context(
            row.features,
            covariates=row.covariates,
            index=index,
            available=row.available,
            arms=len(row.rewards),
        )
        return context, row.rewards if row.means is None else row.means, row.rewards


class Scripted(Environment):
    """An environment given as a function.

    Args:
        function: `(t, key)` to `(context, rewards)`, with `[arms]` rewards. To measure regret in
            mean rewards, return `(context, means, rewards)`, and add `[arms, M]` signals as a
            fourth value.
    """

    function: Callable[[Array, Array], Returned]

    def validate(self) -> None:
        checks.function(self, "function")

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        return from_function(self.function(t, key))
