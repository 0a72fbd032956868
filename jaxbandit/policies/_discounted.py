"""Discounted LinUCB, after Russac, Vernade and Cappé (2019)."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core import checks
from .._core.alarms import Alarm
from .._core.context import Context
from .._core.protocols import Policy
from .._core.values import Choice, Clock, Decision, Spec
from .._numerics import models
from .._numerics.choices import choose_best
from .._numerics.gram import TOLERATED_ERROR, TOO_LARGE
from .._numerics.sums import Sum


class Moments(NamedTuple):
    """Sums over the rewards received, with weights w."""

    gram: Sum  # Σ w·xx'
    noise: Sum  # Σ w²·xx'
    reward: Sum  # Σ w·reward·x


class DiscountedState(NamedTuple):
    moments: Moments
    rounds: Sum  # Σ w² over the rounds so far
    imprecise: Alarm

    def add(self, played: models.Played, reward: Array, weight: Array | float) -> "DiscountedState":
        weighted = played.x * weight

        def add(one: Moments) -> Moments:
            return Moments(
                one.gram.add(jnp.outer(weighted, played.x)),
                one.noise.add(jnp.outer(weighted, weighted)),
                one.reward.add(reward * weighted),
            )

        return self._replace(moments=models.update_model(self.moments, played.model, add))


class DiscountedLinUCB(Policy):
    """LinUCB that forgets, for problems that drift or switch.

    After t rounds, a reward from round s has the weight w = discount^(t - s), so a late one enters
    already discounted. Over the rewards received, V = λI + Σw·xx', Ṽ = λI + Σw²·xx' and
    θ̂ = V⁻¹·Σw·reward·x. It plays argmax x'θ̂ + confidence_scale·β·√(x'V⁻¹ṼV⁻¹x), where

        β = √λ·theta_norm + σ·√(2·ln(1/δ) + d·ln(1 + Σ_{s≤t} w²/(λd))).

    The ridge is not discounted, so V is factorised afresh in each round, at O(dim³) for each model.
    Each row of history ages what has been received by one round.

    After Russac, Vernade and Cappé, "Weighted Linear Bandits for Non-Stationary Environments"
    (NeurIPS 2019), which has no delays. It matches the authors' code, except that the code
    discounts V where the rule has Ṽ, which makes its widths about √2 times these.

    Args:
        discount: γ, in (0, 1]. The policy remembers about 1/(1 - γ) rounds.
        ridge: the penalty λ.
        sigma: σ, the noise's sub-Gaussian constant.
        delta: δ, the probability of failure.
        theta_norm: a bound on ‖θ*‖.
        confidence_scale: a factor on β.
    """

    _: KW_ONLY
    discount: float = 0.99
    ridge: float = 1.0
    sigma: float = 0.5
    delta: float = 0.05
    theta_norm: float = 1.0
    confidence_scale: float = 1.0

    def validate(self) -> None:
        checks.number(self, "discount", above=0, at_most=1)
        checks.number(self, "ridge", above=0)
        checks.number(self, "sigma", "theta_norm", "confidence_scale", at_least=0)
        checks.number(self, "delta", above=0, below=1)

    def init(self, key: Array, spec: Spec) -> DiscountedState:
        shape = models.parameter_shape(spec.context)
        square = Sum.of(jnp.zeros((*shape, shape[-1])))
        moments = Moments(square, square, Sum.of(jnp.zeros(shape)))
        return DiscountedState(moments, Sum.of(jnp.zeros(())), Alarm(jnp.array(False), TOO_LARGE))

    def select(
        self, state: DiscountedState, key: Array, context: Context, clock: Clock
    ) -> tuple[DiscountedState, Choice]:
        means, widths, lost = self._intervals(state, context)
        # The two share one factorisation, unless a subclass has its own.
        if type(self).predict is not DiscountedLinUCB.predict:
            means = self.predict(state, context, clock)
        if type(self).widths is not DiscountedLinUCB.widths:
            widths = self.widths(state, context, clock)
        choice = choose_best(key, means + widths, context)
        state = self._aged(state)._replace(imprecise=state.imprecise.raise_if(lost))
        return state, choice._replace(memo=models.played(context, choice.action))

    def observe(
        self, state: DiscountedState, decision: Decision, reward: Array, clock: Clock
    ) -> DiscountedState:
        weight = self.discount ** (clock.round - decision.round).astype(float)
        return state.add(decision.memo, reward, weight)

    def learn(
        self,
        state: DiscountedState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> DiscountedState:
        return self._aged(state).add(models.played(context, action), reward, 1.0)

    def predict(self, state: DiscountedState, context: Context, clock: Clock) -> Array:
        return self._intervals(state, context)[0]

    def widths(self, state: DiscountedState, context: Context, clock: Clock) -> Array:
        return self._intervals(state, context)[1]

    def estimate(self, state: DiscountedState) -> Array:
        """θ̂: `[dim]`, or `[arms, dim]` with one model per arm."""
        gram, _, reward = state.moments
        return jnp.einsum("...ij,...j->...i", self._inverse(gram.value)[0], reward.value)

    def _intervals(self, state: DiscountedState, context: Context) -> tuple[Array, Array, Array]:
        """Each arm's mean and width, and whether they lost their precision."""
        gram, noise, reward = state.moments
        inverse, lost = self._inverse(gram.value)
        gain = jnp.einsum("...ij,...j->...i", inverse, models.regressors(context))  # V⁻¹x
        spread = jnp.einsum("...i,...ij,...j->...", gain, noise.value, gain)
        norms = jnp.sqrt(self.ridge * jnp.sum(gain * gain, axis=-1) + jnp.maximum(spread, 0))

        d = reward.total.size
        growth = d * jnp.log1p(state.rounds.value / (self.ridge * d))
        beta = jnp.sqrt(self.ridge) * self.theta_norm
        beta += self.sigma * jnp.sqrt(growth - 2 * jnp.log(self.delta))
        return jnp.sum(gain * reward.value, axis=-1), self.confidence_scale * beta * norms, lost

    def _aged(self, state: DiscountedState) -> DiscountedState:
        """Discount the state by one round."""
        gram, noise, reward = state.moments
        once = 1 - self.discount
        twice = once * (1 + self.discount)
        return state._replace(
            moments=Moments(_forget(gram, once), _forget(noise, twice), _forget(reward, once)),
            rounds=_forget(state.rounds, twice).add(jnp.ones(())),
        )

    def _inverse(self, gram: Array) -> tuple[Array, Array]:
        """V⁻¹, and whether rounding swamped a pivot."""
        eye = jnp.broadcast_to(jnp.eye(gram.shape[-1]), gram.shape)
        matrix = gram + self.ridge * eye
        lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
        root = lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True)
        pivots, entries = (jnp.sum(x * eye, axis=-1) for x in (lower * lower, matrix))
        sound = TOLERATED_ERROR * pivots > jnp.finfo(gram.dtype).eps * entries
        return jnp.einsum("...ki,...kj->...ij", root, root), ~jnp.all(sound)


def _forget(total: Sum, share: Array | float) -> Sum:
    """Subtracted, since multiplying by a discount near 1 would round away what it forgets."""
    return total.add(-share * total.value)
