"""Delayed SupLinUCB with Delayed BaseLinUCB: Algorithms 2 and 3 of Zhou, Xu and Blanchet (2019)."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core import checks
from .._core.abilities import Needs
from .._core.context import Context
from .._core.control_flow import when
from .._core.protocols import Policy
from .._core.values import Choice, Clock, Decision, Spec
from .._numerics import models
from .._numerics.choices import choose_best
from .._numerics.gram import Gram
from .._numerics.models import Played
from .._numerics.sums import Sum


class SupLinUCBState(NamedTuple):
    designs: Gram  # A of each level, over the rounds Ψ^s that it stored
    moments: Sum  # c of each level, over those whose rewards have come
    horizon: Array


class Memo(NamedTuple):
    level: Array  # s, from 1: the level that decided this round
    stored: Array  # 1 if that level explored and stored the round; 0 if it exploited
    played: Played


class Descent(NamedTuple):
    level: Array
    designs: Gram
    alive: Array
    undecided: Array
    choice: Choice


class SupLinUCB(Policy):
    """Eliminates arms level by level, each level learning only from rounds that it chose.

    Widths are α_t·‖x‖, with α_t = confidence_scale·(√(½·ln(2TK·ln T/δ)) + G_t + 1). A pending
    reward counts as 0. At the paper's scale of 1 and long delays it never leaves level 1, and does
    no better than uniform play. `decision.memo.level` is the level that decided a round, and
    `decision.memo.stored` whether that level explored. An agent's predictions and widths are those
    of the level that would decide.

    Algorithms 2 and 3 of Zhou, Xu and Blanchet, "Learning in Generalized Linear Contextual Bandits
    with Stochastic Delays" (NeurIPS 2019).

    Args:
        delta: δ, the probability of failure.
        confidence_scale: a factor on α_t; 1 is the paper's rule.
    """

    _: KW_ONLY
    delta: float = 0.05
    confidence_scale: float = 1.0
    _needs = Needs.NOTHING

    def validate(self) -> None:
        checks.number(self, "delta", above=0, below=1)
        checks.number(self, "confidence_scale", at_least=0)

    def init(self, key: Array, spec: Spec) -> SupLinUCBState:
        if spec.horizon < 2:
            raise checks.fail(self, "the horizon must be at least 2")
        shape = (math.ceil(math.log2(spec.horizon) / 2), *models.parameter_shape(spec.context))
        return SupLinUCBState(
            Gram.of_shape(shape, 1.0), Sum.of(jnp.zeros(shape)), jnp.array(spec.horizon, float)
        )

    def select(
        self, state: SupLinUCBState, key: Array, context: Context, clock: Clock
    ) -> tuple[SupLinUCBState, Choice]:
        horizon, levels = state.horizon, len(state.moments.total)
        alpha = self._alpha(state, context, clock)

        def try_level(descent: Descent) -> Descent:
            s, alive = descent.level, descent.alive
            means, widths = _base_linucb(descent.designs, state.moments, s, alpha, context)
            upper = means + widths

            widest, precision = jnp.max(jnp.where(alive, widths, 0.0)), 1 / (1 << s).astype(float)
            exploits = widest <= lax.rsqrt(horizon)
            descends = ~exploits & (widest <= precision) & (s < levels)
            stores = ~exploits & ~descends

            scores = jnp.where(exploits, upper, widths)
            choice = choose_best(key, jnp.where(alive, scores, -jnp.inf), context)
            played = models.played(context, choice.action)

            def store(designs: Gram) -> Gram:
                return models.update_model(designs, s - 1, lambda design: design.add(played))

            choice = choice._replace(memo=Memo(s, stores.astype(jnp.int32), played))
            alive &= upper >= jnp.max(jnp.where(alive, upper, -jnp.inf)) - 2 * precision
            return Descent(s + 1, when(stores, store, descent.designs), alive, descends, choice)

        one = jnp.ones((), jnp.int32)
        blank = Choice(
            one,
            jnp.ones(()),
            Memo(one, one, models.played(context, one - 1)),
            jnp.zeros(context.arms),
        )
        start = Descent(one, state.designs, context.mask, jnp.array(True), blank)
        end = lax.while_loop(lambda descent: descent.undecided, try_level, start)
        return state._replace(designs=end.designs), end.choice

    def observe(
        self, state: SupLinUCBState, decision: Decision, reward: Array, clock: Clock
    ) -> SupLinUCBState:
        level, stored, (x, model) = decision.memo
        owner = level - 1 if model is None else (level - 1, model)
        return state._replace(
            moments=state.moments.add_at(owner, stored.astype(float) * reward * x)
        )

    def learn(
        self,
        state: SupLinUCBState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> SupLinUCBState:
        raise checks.fail(
            self,
            "it cannot learn from history: each level may learn only from rounds that it chose",
        )

    def predict(self, state: SupLinUCBState, context: Context, clock: Clock) -> Array:
        return self._at_deciding_level(state, context, clock)[0]

    def widths(self, state: SupLinUCBState, context: Context, clock: Clock) -> Array:
        return self._at_deciding_level(state, context, clock)[1]

    def estimate(self, state: SupLinUCBState) -> Array:
        """A⁻¹c of each level: `[levels, dim]`, or `[levels, arms, dim]`."""
        return state.designs.solve(state.moments.value)

    def _alpha(self, state: SupLinUCBState, context: Context, clock: Clock) -> Array:
        horizon = state.horizon
        noise = jnp.sqrt(jnp.log(2 * horizon * context.arms * jnp.log(horizon) / self.delta) / 2)
        return self.confidence_scale * (noise + clock.pending.astype(float) + 1)

    def _at_deciding_level(
        self, state: SupLinUCBState, context: Context, clock: Clock
    ) -> tuple[Array, Array]:
        _, choice = self.select(
            state, jax.random.key(0), context, clock
        )  # the key only breaks ties
        alpha = self._alpha(state, context, clock)
        return _base_linucb(state.designs, state.moments, choice.memo.level, alpha, context)


def _base_linucb(
    designs: Gram, moments: Sum, level: Array, alpha: Array, context: Context
) -> tuple[Array, Array]:
    """Delayed BaseLinUCB: each arm's mean and width at one level."""
    design, moment = jax.tree.map(lambda stack: stack[level - 1], (designs, moments))
    return models.predictors(design.solve(moment.value), context), alpha * design.widths(context)
