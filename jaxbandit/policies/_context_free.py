"""Policies that see only which arms are available."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core import checks
from .._core.abilities import Needs
from .._core.context import ARM, BOX, SLATE, Context
from .._core.protocols import Policy
from .._core.values import UNIT_INTERVAL, Choice, Clock, Decision, Spec, State
from .._numerics import draws
from .._numerics.choices import choose_best, choose_random, choose_top
from .._numerics.divergence import confidence_bound
from .._numerics.sums import Sum, softmax
from ._probability_matching import beta_probabilities, drawn_from, matched, with_propensity


class Uniform(Policy):
    """Plays uniformly at random: an available arm, a slate of them, or a point in the box."""

    _needs = Needs.NOTHING
    _plays = ARM, SLATE, BOX

    def init(self, key: Array, spec: Spec) -> State:
        return ()

    def select(
        self, state: State, key: Array, context: Context, clock: Clock
    ) -> tuple[State, Choice]:
        if context.box is None:
            choose = choose_top if context.slots else choose_random
            return state, choose(key, jnp.ones(context.arms), context)
        low, high = context.box
        point = jnp.minimum(low + (high - low) * draws.uniform(key, low.shape), high)
        return state, Choice(point, 1 / jnp.prod(jnp.where(high > low, high - low, 1)))

    probabilities = drawn_from

    def observe(self, state: State, decision: Decision, reward: Array, clock: Clock) -> State:
        return state

    def learn(
        self, state: State, context: Context, action: Array, reward: Array, propensity: Array | None
    ) -> State:
        return state


class Counts(NamedTuple):
    received: Array  # [arms]
    rewards: Sum

    @classmethod
    def of(cls, arms: int) -> "Counts":
        return cls(jnp.zeros(arms, jnp.int32), Sum.of(jnp.zeros(arms)))

    @property
    def means(self) -> Array:
        """0 for an arm that has no reward yet."""
        return self.rewards.value / jnp.maximum(self.received, 1).astype(float)

    def add(self, arm: Array, reward: Array) -> "Counts":
        return Counts(self.received.at[arm].add(1), self.rewards.add_at(arm, reward))


class CountingPolicy(Policy):
    def init(self, key: Array, spec: Spec) -> Counts:
        return Counts.of(spec.arms)

    def observe(self, state: Counts, decision: Decision, reward: Array, clock: Clock) -> Counts:
        return state.add(decision.action, reward)

    def learn(
        self,
        state: Counts,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> Counts:
        return state.add(action, reward)

    def predict(self, state: Counts, context: Context, clock: Clock) -> Array:
        return self.estimate(state)


class IndexPolicy(CountingPolicy):
    """Plays the arm whose mean plus width is highest."""

    _: KW_ONLY
    alpha: float = 1.0

    def validate(self) -> None:
        checks.number(self, "alpha", at_least=0)

    def select(
        self, state: Counts, key: Array, context: Context, clock: Clock
    ) -> tuple[Counts, Choice]:
        upper = self.predict(state, context, clock) + self.widths(state, context, clock)
        return state, choose_best(key, upper, context)

    def estimate(self, state: Counts) -> Array:
        """Each arm's mean received reward, or 0 before it has one."""
        return state.means


class UCB1(IndexPolicy):
    """Plays the arm with the highest mean + alpha·√(2·ln n/n_a), over the rewards received.

    Arms with no reward yet come first, in random order. It ignores the context. After Auer,
    Cesa-Bianchi and Fischer (2002).

    Args:
        alpha: a factor on the bonus, which at 1 suits rewards in [0, 1].
    """

    def widths(self, state: Counts, context: Context, clock: Clock) -> Array:
        received = state.received.astype(float)
        bonus = self.alpha * jnp.sqrt(2 * jnp.log(jnp.sum(received)) / received)
        return jnp.where(received > 0, bonus, jnp.inf)


class KLUCB(IndexPolicy):
    """KL-UCB (Garivier and Cappé, 2011): the highest q with n_a·kl(mean, q) ≤ alpha·ln n.

    kl is the divergence between Bernoulli laws, and the counts are of the rewards received. Arms
    with no reward yet come first, in random order. It ignores the context.

    Args:
        alpha: a factor on ln n.
    """

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def widths(self, state: Counts, context: Context, clock: Clock) -> Array:
        received = state.received.astype(float)
        upper = confidence_bound(state.means, received, self.alpha * jnp.log(jnp.sum(received)), 1)
        return jnp.where(received > 0, upper - state.means, jnp.inf)


class BetaTS(CountingPolicy):
    """Thompson sampling with a Beta prior on each arm (Thompson, 1933).

    A reward r in [0, 1] counts as r of a success.

    Args:
        prior: the positive (successes, failures) that every arm starts with, or `[arms, 2]` of
            them. The default is the uniform prior, and (0.5, 0.5) is Jeffreys'.
        propensities: report each choice's probability, which is slower; otherwise it is NaN.
        floor: play evenly often enough that every available arm has at least this probability.
            It turns `propensities` on.
    """

    _: KW_ONLY
    prior: ArrayLike | Sequence[float] | Sequence[Sequence[float]] = (1.0, 1.0)
    propensities: bool = False
    floor: float | None = None

    def validate(self) -> None:
        checks.array(self, "prior", *["arms"] * (np.ndim(self.prior) > 1), "counts", counts=2)
        if not checks.is_traced(self.prior):
            checks.every(self, "prior", np.asarray(self.prior) > 0, "be positive")
        checks.number(self, "floor", at_least=0, at_most=0.5, optional=True)

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def init(self, key: Array, spec: Spec) -> Counts:
        if np.ndim(self.prior) > 1:
            checks.array(self, "prior", "arms", "counts", arms=spec.arms, counts=2)
        return super().init(key, spec)

    def select(
        self, state: Counts, key: Array, context: Context, clock: Clock
    ) -> tuple[Counts, Choice]:
        posterior = self._posterior(state)
        choice = choose_best(key, draws.beta(key, *posterior), context)
        if not self.propensities and self.floor is None:
            return state, choice._replace(propensity=jnp.nan)
        probabilities = beta_probabilities(*posterior, context)
        return state, with_propensity(choice, key, probabilities, self.floor, context)

    probabilities = matched

    def widths(self, state: Counts, context: Context, clock: Clock) -> Array:
        mean = self.estimate(state)
        return jnp.sqrt(mean * (1 - mean) / (sum(self._posterior(state)) + 1))

    def estimate(self, state: Counts) -> Array:
        """Each arm's posterior mean."""
        successes, failures = self._posterior(state)
        return successes / (successes + failures)

    def _posterior(self, state: Counts) -> tuple[Array, Array]:
        prior, successes = jnp.asarray(self.prior, float), state.rewards.value
        failures = jnp.maximum(state.received.astype(float) - successes, 0.0)
        return prior[..., 0] + successes, prior[..., 1] + failures


class Weights(NamedTuple):
    logs: Sum
    eta: Array

    def charge(self, arm: Array, loss: Array) -> "Weights":
        return self._replace(logs=self.logs.add_at(arm, -self.eta * loss))


class EXP3(Policy):
    """Exponential weights on losses, each divided by the probability that it was played with.

    A loss is 1 - reward. There is no forced exploration, and it ignores the context. After Auer,
    Cesa-Bianchi, Freund and Schapire (2002).

    Args:
        eta: the step size η; by default √(ln K / (KT + D)).
        total_delay: D, the sum of the delays that is expected.
    """

    _: KW_ONLY
    eta: float | None = None
    total_delay: float = 0.0

    def validate(self) -> None:
        checks.number(self, "eta", at_least=0, optional=True)
        checks.number(self, "total_delay", at_least=0)

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def init(self, key: Array, spec: Spec) -> Weights:
        tuned = jnp.sqrt(math.log(spec.arms) / (float(spec.arms * spec.horizon) + self.total_delay))
        return Weights(
            Sum.of(jnp.zeros(spec.arms)), jnp.asarray(tuned if self.eta is None else self.eta)
        )

    def select(
        self, state: Weights, key: Array, context: Context, clock: Clock
    ) -> tuple[Weights, Choice]:
        return state, choose_random(key, softmax(state.logs, context.available), context)

    probabilities = drawn_from

    def observe(self, state: Weights, decision: Decision, reward: Array, clock: Clock) -> Weights:
        return state.charge(decision.action, (1 - reward) / decision.propensity)

    def learn(
        self,
        state: Weights,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> Weights:
        return state.charge(action, (1 - reward) / checks.propensity(self, propensity))

    def estimate(self, state: Weights) -> Array:
        """The weight of each arm."""
        return softmax(state.logs)
