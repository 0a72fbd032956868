"""Eliminating arms under delays, after Lancewicki, Segal, Koren and Mansour (2021)."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.abilities import Needs
from .._core.context import Context
from .._core.protocols import Policy
from .._core.values import UNIT_INTERVAL, Choice, Clock, Decision, Spec
from .._numerics.choices import choose_best
from .._numerics.sums import Sum


class EliminationState(NamedTuple):
    plays: Array  # [arms]
    received: Array
    rewards: Sum
    alive: Array
    waiting: Array  # the live arms that have not had their turn in this sweep
    radius: Array  # after one sample

    def add(self, arm: Array, reward: Array) -> "EliminationState":
        received, rewards = self.received.at[arm].add(1), self.rewards.add_at(arm, reward)
        return self._replace(received=received, rewards=rewards)


class SuccessiveElimination(Policy):
    """Plays the live arms in turn, and drops those that are surely worse than another.

    After each sweep it drops any arm whose upper bound is under a live arm's lower bound. The
    bounds are mean ± confidence_scale·√(2·ln T/n), over the n rewards that have arrived. A sweep
    goes in random order, and skips unavailable arms. If no live arm is available, it plays the one
    with the best mean. It ignores the context.

    After Lancewicki, Segal, Koren and Mansour, "Stochastic Multi-Armed Bandits with Unrestricted
    Delay Distributions" (ICML 2021). It has not been checked against the paper's text. Delays that
    depend on the reward bias its means; `OPSE` allows for those.

    Args:
        confidence_scale: a factor on the radius, which at 1 suits rewards in [0, 1].
    """

    _: KW_ONLY
    confidence_scale: float = 1.0

    def validate(self) -> None:
        checks.number(self, "confidence_scale", at_least=0)

    def init(self, key: Array, spec: Spec) -> EliminationState:
        none, every = jnp.zeros(spec.arms, jnp.int32), jnp.ones(spec.arms, bool)
        radius = jnp.asarray(self.confidence_scale * math.sqrt(2 * math.log(spec.horizon)))
        return EliminationState(none, none, Sum.of(jnp.zeros(spec.arms)), every, every, radius)

    def select(
        self, state: EliminationState, key: Array, context: Context, clock: Clock
    ) -> tuple[EliminationState, Choice]:
        lower, upper = self._bounds(state)
        swept = ~jnp.any(state.waiting & context.mask)
        beaten = upper < jnp.max(jnp.where(state.alive, lower, -jnp.inf))
        alive = state.alive & ~(swept & beaten)
        waiting = jnp.where(swept, alive, state.waiting)

        turns = jnp.any(waiting & context.mask)
        scores = jnp.where(turns, waiting.astype(float), self.estimate(state))
        choice = choose_best(key, scores, context)
        played = jnp.arange(context.arms) == choice.action
        state = state._replace(plays=state.plays + played, alive=alive, waiting=waiting & ~played)
        return state, choice

    def observe(
        self, state: EliminationState, decision: Decision, reward: Array, clock: Clock
    ) -> EliminationState:
        return state.add(decision.action, reward)

    def learn(
        self,
        state: EliminationState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> EliminationState:
        # History ends the sweep, so that the next decision drops the arms that it rules out.
        plays, waiting = state.plays.at[action].add(1), jnp.zeros_like(state.waiting)
        return state.add(action, reward)._replace(plays=plays, waiting=waiting)

    def predict(self, state: EliminationState, context: Context, clock: Clock) -> Array:
        return self.estimate(state)

    def widths(self, state: EliminationState, context: Context, clock: Clock) -> Array:
        return _radius(state, state.received)

    def estimate(self, state: EliminationState) -> Array:
        """Each arm's mean received reward, or 0 before it has one."""
        return state.rewards.value / jnp.maximum(state.received, 1).astype(float)

    def _bounds(self, state: EliminationState) -> tuple[Array, Array]:
        mean, radius = self.estimate(state), _radius(state, state.received)
        return mean - radius, mean + radius


class OPSE(SuccessiveElimination):
    """Optimistic-pessimistic successive elimination, for delays that depend on the reward.

    It is `SuccessiveElimination`, except that a missing reward counts as 0 in the lower bound and
    as 1 in the upper. With m plays, of which n have brought a total reward S, the bounds are
    S/m - r and (S + m - n)/m + r, where r = confidence_scale·√(2·ln T/m). An agent predicts the
    middle of those bounds, and its widths reach from there to either.

    After Lancewicki, Segal, Koren and Mansour, "Stochastic Multi-Armed Bandits with Unrestricted
    Delay Distributions" (ICML 2021). It has not been checked against the paper's text.

    Args:
        confidence_scale: a factor on r.
    """

    _needs = Needs.NOTHING

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def predict(self, state: EliminationState, context: Context, clock: Clock) -> Array:
        missing = (state.plays - state.received).astype(float)
        return (state.rewards.value + missing / 2) / jnp.maximum(state.plays, 1).astype(float)

    def widths(self, state: EliminationState, context: Context, clock: Clock) -> Array:
        lower, upper = self._bounds(state)
        return (upper - lower) / 2

    def _bounds(self, state: EliminationState) -> tuple[Array, Array]:
        plays, radius = jnp.maximum(state.plays, 1).astype(float), _radius(state, state.plays)
        total, missing = state.rewards.value, (state.plays - state.received).astype(float)
        return total / plays - radius, (total + missing) / plays + radius


def _radius(state: EliminationState, samples: Array) -> Array:
    return jnp.where(samples > 0, state.radius / jnp.sqrt(samples.astype(float)), jnp.inf)
