"""On-the-fly LinUCB and Thompson sampling, after Vernade et al. (2020)."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core import checks
from .._core.abilities import Needs
from .._core.context import Context
from .._core.protocols import Policy
from .._core.values import Choice, Clock, Decision, Spec
from .._numerics import models
from .._numerics.choices import choose_best
from .._numerics.gram import Gram
from .._numerics.models import Played
from .._numerics.sums import Sum
from ._probability_matching import matched, normal_probabilities, with_propensity


class OTFState(NamedTuple):
    design: Gram  # V, over every play
    moment: Sum  # Σ reward·x over the rewards seen in time
    latest: Played  # a ring of the last `window` plays
    learnt: Array  # rows of history, which count towards t but are never awaited

    def earn(self, played: Played, reward: Array) -> "OTFState":
        moment = models.update_model(
            self.moment, played.model, lambda one: one.add(reward * played.x)
        )
        return self._replace(moment=moment)


class OTFPolicy(Policy):
    """Ridge regression in which a reward counts as 0 unless it arrives within `window` rounds."""

    _: KW_ONLY
    window: int = 100
    delta: float = 0.05
    ridge: float = 1.0
    _needs = Needs.NOTHING

    def validate(self) -> None:
        checks.number(self, "window", at_least=1)
        checks.number(self, "delta", above=0, below=1)
        checks.number(self, "ridge", above=0)

    def init(self, key: Array, spec: Spec) -> OTFState:
        shape = models.parameter_shape(spec.context)
        one = models.played(spec.context, jnp.zeros((), jnp.int32))
        length = min(self.window, spec.horizon)
        latest = jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), one)
        moment, learnt = Sum.of(jnp.zeros(shape)), jnp.zeros((), jnp.int32)
        return OTFState(Gram.start(spec, self.ridge), moment, latest, learnt)

    def select(
        self, state: OTFState, key: Array, context: Context, clock: Clock
    ) -> tuple[OTFState, Choice]:
        state = state._replace(design=state.design._seeing(context))
        choice = self._choose(state, key, context, clock)
        played, slot = models.played(context, choice.action), clock.round % len(state.latest.x)
        latest = jax.tree.map(
            lambda ring, x: lax.dynamic_update_index_in_dim(ring, x, slot, 0), state.latest, played
        )
        state = state._replace(design=state.design.add(played), latest=latest)
        return state, choice._replace(memo=played)

    def observe(self, state: OTFState, decision: Decision, reward: Array, clock: Clock) -> OTFState:
        seen = jnp.where(clock.round - decision.round <= self.window, reward, 0.0)
        return state.earn(decision.memo, seen)

    def learn(
        self,
        state: OTFState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> OTFState:
        row = models.played(context, action)
        return state.earn(row, reward)._replace(
            design=state.design.add(row), learnt=state.learnt + 1
        )

    def predict(self, state: OTFState, context: Context, clock: Clock) -> Array:
        return models.predictors(self.estimate(state), context)

    def widths(self, state: OTFState, context: Context, clock: Clock) -> Array:
        return self._spread(state, clock) * state.design.widths(context)

    def estimate(self, state: OTFState) -> Array:
        """θ̂, which is shrunk by the share of rewards not seen."""
        return state.design.solve(state.moment.value)

    def _radii(self, state: OTFState, clock: Clock) -> tuple[Array, Array]:
        """f, the confidence radius without delays, and the window's sum of norms."""
        d, t = state.moment.total.size, (clock.round + state.learnt).astype(float)
        f = jnp.sqrt(self.ridge) + jnp.sqrt(
            d * jnp.log1p(t / (d * self.ridge)) - 2 * jnp.log(self.delta)
        )
        root, (x, model) = state.design.root, state.latest
        whitened = x @ root if model is None else jnp.einsum("si,sij->sj", x, root[model])
        return f, jnp.sum(jnp.linalg.norm(whitened, axis=1))

    def _spread(self, state: OTFState, clock: Clock) -> Array:
        """An arm's width over its norm ‖x‖."""
        raise NotImplementedError

    def _choose(self, state: OTFState, key: Array, context: Context, clock: Clock) -> Choice:
        raise NotImplementedError


class OTFLinUCB(OTFPolicy):
    """LinUCB for conversions: a reward counts as 0 unless it arrives within `window` rounds.

    With V over every play and θ̂ = V⁻¹·Σ reward·x, it plays argmax x'θ̂ + confidence_scale·w·‖x‖,
    where w = 2f + Σ‖x_s‖ over the last `window` plays, norms are in V⁻¹, and
    f = √λ + √(2·ln(1/δ) + d·ln(1 + t/(dλ))). A round costs O(window·dim²).

    After Vernade et al., "Linear Bandits with Stochastic Delayed Feedback" (ICML 2020).

    Args:
        window: a reward counts as 0 unless it arrives within this many rounds.
        delta: δ, the probability of failure in f.
        ridge: the penalty λ.
        confidence_scale: a factor on w.
    """

    _: KW_ONLY
    confidence_scale: float = 1.0

    def validate(self) -> None:
        super().validate()
        checks.number(self, "confidence_scale", at_least=0)

    def init(self, key: Array, spec: Spec) -> OTFState:
        state = super().init(key, spec)
        return state._replace(design=state.design._for_widths(spec))

    def _spread(self, state: OTFState, clock: Clock) -> Array:
        f, recent = self._radii(state, clock)
        return self.confidence_scale * (2 * f + recent)

    def _choose(self, state: OTFState, key: Array, context: Context, clock: Clock) -> Choice:
        upper = self.predict(state, context, clock) + self.widths(state, context, clock)
        return choose_best(key, upper, context)


class OTFLinTS(OTFPolicy):
    """Thompson sampling for conversions, on the estimate of `OTFLinUCB`.

    It is greedy on θ ~ N(θ̂, scale²·b·V⁻¹), where b = 1 + Σ‖x_s‖/f over the last `window` plays, and
    θ̂, V, f and the norms are those of `OTFLinUCB`.

    After Vernade et al., "Linear Bandits with Stochastic Delayed Feedback" (ICML 2020). It has the
    form of the authors' code, with another inflation factor b.

    Args:
        window: a reward counts as 0 unless it arrives within this many rounds.
        delta: δ, the probability of failure in f.
        ridge: the penalty λ.
        scale: a factor on the standard deviation of θ.
        propensities: report each choice's probability, which is slower; otherwise it is NaN.
        floor: play evenly often enough that every available arm has at least this probability.
            It turns `propensities` on.
    """

    _: KW_ONLY
    scale: float = 1.0
    propensities: bool = False
    floor: float | None = None

    def validate(self) -> None:
        super().validate()
        checks.number(self, "scale", at_least=0)
        checks.number(self, "floor", at_least=0, at_most=0.5, optional=True)

    def init(self, key: Array, spec: Spec) -> OTFState:
        state = super().init(key, spec)
        return state._replace(design=state.design._in_one_panel())

    def _spread(self, state: OTFState, clock: Clock) -> Array:
        f, recent = self._radii(state, clock)
        return self.scale * jnp.sqrt(1 + recent / f)

    def _choose(self, state: OTFState, key: Array, context: Context, clock: Clock) -> Choice:
        theta, spread = self.estimate(state), self._spread(state, clock)

        def sample(key: Array) -> Array:
            return models.predictors(theta + spread * state.design.noise(key), context)

        choice = choose_best(key, sample(key), context)
        if not self.propensities and self.floor is None:
            return choice._replace(propensity=jnp.nan)
        means, spreads = models.predictors(theta, context), spread * state.design.widths(context)
        probabilities = normal_probabilities(means, spreads, sample, choice, key, context)
        return with_propensity(choice, key, probabilities, self.floor, context)

    probabilities = matched
