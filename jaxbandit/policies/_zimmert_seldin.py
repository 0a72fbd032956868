"""Following the regularised leader under any delays, after Zimmert and Seldin (2020)."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core import checks
from .._core.context import Context
from .._core.protocols import Policy
from .._core.values import UNIT_INTERVAL, Choice, Clock, Decision, Spec
from .._numerics.choices import choose_random
from .._numerics.sums import Sum
from ._probability_matching import drawn_from

_MAX_NEWTON_STEPS = 32


class ZimmertSeldinState(NamedTuple):
    losses: Sum  # L
    total_pending: Sum  # Σ G_s
    learnt: Array  # rows of history


class ZimmertSeldin(Policy):
    """An adversarial policy that needs to know neither the horizon nor the delays.

    It plays the distribution p over the available arms that minimises

        rate_scale·⟨p, L⟩ - 2√t·Σ√p + (1/η_t)·Σ p·ln p,    where 1/η_t = √(2·Σ_{s≤t} G_s / ln K).

    L sums the losses that have arrived, each being 1 - reward over the probability that it was
    played with, and G_s is the number of rewards pending in round s. Rows of history count towards
    t. It ignores the context.

    After Zimmert and Seldin, "An Optimal Algorithm for Adversarial Bandits with Arbitrary Delays"
    (AISTATS 2020), with the simple tuning, for which the regret is O(√(KT) + √(D·ln K)). The
    constants have not been checked against the paper's text.

    Args:
        rate_scale: a factor on both learning rates. Above 1 it explores less.
    """

    _: KW_ONLY
    rate_scale: float = 1.0

    def validate(self) -> None:
        checks.number(self, "rate_scale", at_least=0)

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def init(self, key: Array, spec: Spec) -> ZimmertSeldinState:
        losses, total_pending = Sum.of(jnp.zeros(spec.arms)), Sum.of(jnp.zeros(()))
        return ZimmertSeldinState(losses, total_pending, jnp.zeros((), jnp.int32))

    def select(
        self, state: ZimmertSeldinState, key: Array, context: Context, clock: Clock
    ) -> tuple[ZimmertSeldinState, Choice]:
        total_pending = state.total_pending.add(clock.pending.astype(float))
        tsallis = jnp.sqrt((clock.round + state.learnt).astype(float))
        entropy = jnp.sqrt(2 * total_pending.value / math.log(max(context.arms, 2)))
        # The losses may have drifted far from zero together, so their large parts cancel first.
        losses = state.losses.total - jnp.min(state.losses.total) + state.losses.recent
        p = regularised_leader(self.rate_scale * losses, tsallis, entropy, context.mask)
        return state._replace(total_pending=total_pending), choose_random(key, p, context)

    probabilities = drawn_from

    def observe(
        self, state: ZimmertSeldinState, decision: Decision, reward: Array, clock: Clock
    ) -> ZimmertSeldinState:
        loss = (1 - reward) / decision.propensity
        return state._replace(losses=state.losses.add_at(decision.action, loss))

    def learn(
        self,
        state: ZimmertSeldinState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> ZimmertSeldinState:
        loss = (1 - reward) / checks.propensity(self, propensity)
        return state._replace(losses=state.losses.add_at(action, loss), learnt=state.learnt + 1)

    def estimate(self, state: ZimmertSeldinState) -> Array:
        """L, the estimated total loss of each arm."""
        return state.losses.value


def regularised_leader(losses: Array, tsallis: Array, entropy: Array, available: Array) -> Array:
    """The distribution p that minimises ⟨p, losses⟩ - 2·tsallis·Σ√p + entropy·Σ p·ln p.

    With p = exp(-2y), it has tsallis·exp(y) + 2·entropy·y = gap + μ for each arm, and μ is such
    that Σp = 1. Newton's method finds y and μ together.
    """
    gaps = jnp.where(available, losses - jnp.min(jnp.where(available, losses, jnp.inf)), 0.0)
    tolerance = jnp.sqrt(jnp.finfo(gaps.dtype).eps)  # the step after this would be rounding

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        y, mu, _, count = carry
        grown = tsallis * jnp.exp(y)
        slope = grown + 2 * entropy
        settled = y + (gaps + mu - grown - 2 * entropy * y) / slope
        p = jnp.where(available, jnp.exp(-2 * settled), 0.0)
        rise = jnp.log(jnp.sum(p)) * jnp.sum(p) / (2 * jnp.sum(p / slope))
        new = settled + rise / slope
        return new, mu + rise, jnp.max(jnp.abs(new - y)), count + 1

    def unsettled(carry: tuple[Array, ...]) -> Array:
        *_, moved, count = carry
        return (moved > tolerance) & (count < _MAX_NEWTON_STEPS)

    # At this μ the leader has p = 1, and each term alone bounds y from above.
    y = jnp.minimum(jnp.log1p(gaps / tsallis), gaps / jnp.maximum(2 * entropy, tsallis))
    start: tuple[Array, ...] = y, tsallis, jnp.ones_like(tsallis), jnp.zeros((), jnp.int32)
    return jnp.where(available, jnp.exp(-2 * lax.while_loop(unsettled, step, start)[0]), 0.0)
