"""Policies for conversions, where silence is either a failure or a success on its way."""

import math
from dataclasses import field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import checks
from .._core.abilities import Needs
from .._core.context import Context
from .._core.protocols import Delay, Policy
from .._core.values import UNIT_INTERVAL, Choice, Clock, Decision, Spec
from .._numerics import draws
from .._numerics.choices import choose_best
from .._numerics.convolution import Filter, Series
from .._numerics.sums import Sum
from ..delays._distribution import distribution

_UNBOUNDED = 1e30  # the bound of an arm that no report could have come from; inf is for no play


class Conversions(NamedTuple):
    rounds: Array  # how many have been played
    plays: Array  # [arms]: N, with rows of history
    learnt: Array  # [arms]: those rows
    successes: Sum  # [arms]: S
    counts: Series  # each arm's plays, as they stood after each of the latest rounds
    by_delay: Array | None  # [window + 1]: all arms' conversions, if the law is to be estimated


class ConversionPolicy(Policy):
    """Counts each play by the chance that its conversion would have been reported by now."""

    window: int
    delay: Delay | None = None
    _masses: Any = field(default=None, init=False)  # a `Filter` of P(delay = d), up to the window
    _in_time: Any = field(default=None, init=False)  # τ(window): [arms or 1]
    _needs = Needs.NOTHING

    def validate(self) -> None:
        checks.number(self, "window", at_least=0, at_most=2**20)
        if self.delay is not None:
            checks.instance(self, "delay", Delay, "a law such as delays.Geometric(100), or None")
            reported = distribution(self.delay, self.window)
            if not reported[:, -1].all():
                raise checks.fail(self, f"no conversion comes within {self.window:,} rounds")
            self._set("_masses", Filter.of(np.maximum(np.diff(reported, prepend=0), 0)))
            self._set("_in_time", reported[:, -1])

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def init(self, key: Array, spec: Spec) -> Conversions:
        if self.delay is not None and len(self._in_time) not in (1, spec.arms):
            raise checks.fail(self, f"there are {spec.arms} arms but {len(self._in_time)} laws")
        none, successes = jnp.zeros(spec.arms, jnp.int32), Sum.of(jnp.zeros(spec.arms))
        counts = Series.zeros(self.window + 1, spec.arms)
        by_delay = jnp.zeros(self.window + 1) if self.delay is None else None
        return Conversions(jnp.int32(0), none, none, successes, counts, by_delay)

    def select(
        self, state: Conversions, key: Array, context: Context, clock: Clock
    ) -> tuple[Conversions, Choice]:
        # The clock's count is the state's, but is known to be the same for all seeds.
        choice = self._choose(state._replace(rounds=clock.round - 1), key, context)
        plays = state.plays + (jnp.arange(context.arms) == choice.action)
        counts = state.counts.append(
            clock.round, (plays - state.learnt).astype(float), self._masses
        )
        return state._replace(rounds=clock.round, plays=plays, counts=counts), choice

    def _choose(self, state: Conversions, key: Array, context: Context) -> Choice:
        upper = self._upper_bounds(state, self._effective_plays(state))
        return choose_best(key, upper, context)

    def observe(
        self, state: Conversions, decision: Decision, reward: Array, clock: Clock
    ) -> Conversions:
        delay, by_delay = clock.round - decision.round, state.by_delay
        counted = jnp.where(delay <= self.window, reward, 0)
        return state._replace(
            successes=state.successes.add_at(decision.action, counted),
            by_delay=None if by_delay is None else by_delay.at[delay].add(counted, mode="drop"),
        )

    def learn(
        self,
        state: Conversions,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> Conversions:
        return state._replace(
            plays=state.plays.at[action].add(1),
            successes=state.successes.add_at(action, reward),
            learnt=state.learnt.at[action].add(1),
        )

    def predict(self, state: Conversions, context: Context, clock: Clock) -> Array:
        return self.estimate(state)

    def estimate(self, state: Conversions) -> Array:
        """Each arm's θ̂, or 0 before a report could have come."""
        return _rates(state, self._effective_plays(state))

    def widths(self, state: Conversions, context: Context, clock: Clock) -> Array:
        effective = self._effective_plays(state)
        return self._upper_bounds(state, effective) - _rates(state, effective)

    def _upper_bounds(self, state: Conversions, effective: Array) -> Array:
        raise NotImplementedError

    def _effective_plays(self, state: Conversions) -> Array:
        """Compute Ñ as Σ P(delay = d)·(the plays of age d or more), for d up to the window."""
        if state.by_delay is None:
            return state.counts.filtered(state.rounds, self._masses) + state.learnt * self._in_time
        t, lags = state.rounds.astype(float) + 1, self.window + 1
        masses = state.by_delay * (1 / jnp.maximum(t - 1 - jnp.arange(lags), 1)) + 1 / (lags * t)
        weighed = masses @ state.counts.latest(state.rounds, lags)
        return weighed / (masses @ jnp.ones(lags)) + state.learnt


def _rates(state: Conversions, effective: Array) -> Array:
    return jnp.where(effective > 0, state.successes.value / effective, 0)


def _log_round(state: Conversions) -> Array:
    """Return ln t, where rows of history count as rounds."""
    return jnp.log(jnp.sum(state.plays).astype(float) + 1)


class DelayedUCB(ConversionPolicy):
    """UCB for conversions (Vernade, Cappé and Perchet, 2017): θ̂ + √(N/Ñ)·√(ln t/(2Ñ)).

    An arm has had N plays and S conversions. With τ(d) = P(delay ≤ d), its plays count as
    Ñ = Σ τ(min(age, window)), and θ̂ = S/Ñ. Reported zeros are ignored, and an unplayed arm comes
    first. A round costs up to O(arms·window). The rule was not checked against the paper's text.

    Args:
        window: a conversion counts if it arrives within this many rounds.
        delay: the law of a conversion's delay, or a `ByArm` of them. None estimates one law for all
            arms during the run; θ̂ is then the rate of conversions within the window.
    """

    def _upper_bounds(self, state: Conversions, effective: Array) -> Array:
        upper = _rates(state, effective) + jnp.sqrt(state.plays * _log_round(state) / 2) / effective
        return jnp.where(state.plays > 0, jnp.minimum(upper, _UNBOUNDED), jnp.inf)


class DelayedKLUCB(ConversionPolicy):
    """KL-UCB for conversions (Vernade, Cappé and Perchet, 2017).

    It plays the arm with the largest q ≤ 1 for which Ñ·(θ̂·ln(θ̂/q) + q - θ̂) ≤ ln t, with Ñ and θ̂ as
    in `DelayedUCB`. The rule has not been checked against the paper's text.

    Args:
        window, delay: as in `DelayedUCB`.
    """

    def _upper_bounds(self, state: Conversions, effective: Array) -> Array:
        # Newton's method from above, for the excess x = Ñq - S in x - S·ln(1 + x/S) = ln t.
        level, successes = _log_round(state), jnp.maximum(state.successes.value, 1e-20)
        excess = level + jnp.sqrt(level * (level + 2 * successes))
        for _ in range(4):
            above = excess - successes * jnp.log1p(excess / successes) - level
            excess -= above * (1 + successes / excess)
        return jnp.where(state.plays > 0, jnp.minimum((successes + excess) / effective, 1), jnp.inf)


class DelayedTS(ConversionPolicy):
    """Thompson sampling for conversions, from Beta(1 + S, 1 + max(Ñ - S, 0)).

    S and Ñ are those of `DelayedUCB`, and an unplayed arm comes first. It is a common heuristic,
    with no guarantee. Its propensities are NaN.

    Args:
        window, delay: as in `DelayedUCB`.
    """

    def _choose(self, state: Conversions, key: Array, context: Context) -> Choice:
        drawn = draws.beta(key, *self._posterior(state))
        choice = choose_best(key, jnp.where(state.plays > 0, drawn, jnp.inf), context)
        return choice._replace(propensity=jnp.nan)

    def predict(self, state: Conversions, context: Context, clock: Clock) -> Array:
        a, b = self._posterior(state)
        return a / (a + b)

    def widths(self, state: Conversions, context: Context, clock: Clock) -> Array:
        a, b = self._posterior(state)
        return jnp.sqrt(a * b / (a + b + 1)) / (a + b)

    def _posterior(self, state: Conversions) -> tuple[Array, Array]:
        successes = state.successes.value
        return 1 + successes, 1 + jnp.maximum(self._effective_plays(state) - successes, 0)


class PatientState(NamedTuple):
    plays: Array  # [arms]: N
    rewards: Sum  # [arms]: S
    level: Array  # ln(2KT³)


class PatientBandits(Policy):
    """UCB for conversions with heavy tails, which needs no window and no law.

    A reward that has not come counts as 0. With S the rewards received from an arm's N plays, it
    maximises S/N + √(2·ln(2KT³)/N) + 2·N^-min(alpha, ½). An unplayed arm comes first.

    After Manegueu, Vernade, Carpentier and Valko, "Stochastic Bandits with Arm-Dependent Delays"
    (ICML 2020). It has not been checked against the paper's text.

    Args:
        alpha: the exponent of a bound on every arm's tail, P(delay > d) ≤ d^-alpha.
    """

    alpha: float = 0.5
    _needs = Needs.NOTHING

    def validate(self) -> None:
        checks.number(self, "alpha", above=0)

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def init(self, key: Array, spec: Spec) -> PatientState:
        level = jnp.asarray(math.log(2 * spec.arms * spec.horizon**3))
        return PatientState(jnp.zeros(spec.arms, jnp.int32), Sum.of(jnp.zeros(spec.arms)), level)

    def select(
        self, state: PatientState, key: Array, context: Context, clock: Clock
    ) -> tuple[PatientState, Choice]:
        upper = self.predict(state, context, clock) + self.widths(state, context, clock)
        choice = choose_best(key, upper, context)
        played = jnp.arange(context.arms) == choice.action
        return state._replace(plays=state.plays + played), choice

    def observe(
        self, state: PatientState, decision: Decision, reward: Array, clock: Clock
    ) -> PatientState:
        return state._replace(rewards=state.rewards.add_at(decision.action, reward))

    def learn(
        self,
        state: PatientState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> PatientState:
        plays, rewards = state.plays.at[action].add(1), state.rewards.add_at(action, reward)
        return state._replace(plays=plays, rewards=rewards)

    def predict(self, state: PatientState, context: Context, clock: Clock) -> Array:
        return self.estimate(state)

    def widths(self, state: PatientState, context: Context, clock: Clock) -> Array:
        plays = state.plays.astype(float)
        bias = 2 * jnp.exp(-jnp.minimum(self.alpha, 0.5) * jnp.log(plays))
        return jnp.sqrt(2 * state.level / plays) + bias

    def estimate(self, state: PatientState) -> Array:
        """Each arm's rewards received over its plays, or 0 before it has one."""
        return state.rewards.value / jnp.maximum(state.plays, 1).astype(float)
