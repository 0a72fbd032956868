"""Delayed OFU, after Howson, Pike-Burke and Filippi (2023)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.context import Context
from .._core.values import Choice, Clock, Decision, Spec
from .._numerics import models
from .._numerics.choices import choose_best
from .._numerics.estimator import Estimator
from .._numerics.gram import Gram
from .._numerics.sums import Sum
from ._glm import ConfidencePolicy


class Received(NamedTuple):
    gram: Gram  # W
    log_det: Sum  # ln(det W / λ^d) of each model


class DelayedOFUState(NamedTuple):
    model: Estimator
    received: Received

    def add(self, played: models.Played, reward: Array) -> "DelayedOFUState":
        def absorb(one: Received) -> Received:
            seen = one.gram.project(played.x)
            return Received(one.gram.absorb(seen), one.log_det.add(jnp.log1p(seen.variance)))

        received = models.update_model(self.received, played.model, absorb)
        return DelayedOFUState(self.model.update(played, reward), received)


class DelayedOFU(ConfidencePolicy):
    """Optimism on the received rewards only, with W = ridge·I + Σxx' over those.

    It plays argmax x'θ̂ + confidence_scale·radius·‖x‖ in W⁻¹, where
    radius = √λ·theta_norm + (σ/κ)·√(ln(det W/λ^d) + 2·ln(1/δ)).

    Under the logistic and Poisson links, θ̂ has the penalty κλ.

    After Howson, Pike-Burke and Filippi (2023), Lemma 1.

    Args:
        link: "linear", "logistic" or "poisson".
        ridge: λ. At 0, play stays uniform until the estimate exists.
        refit: how often the estimate is made exact; see `DUCB`.
        sigma: σ, the noise's sub-Gaussian constant.
        kappa: κ, the least slope of the link; by default, that over ‖θ‖ ≤ `theta_norm`.
        delta: δ, the probability of failure.
        theta_norm: a bound on ‖θ*‖.
        confidence_scale: a factor on the radius.
    """

    def init(self, key: Array, spec: Spec) -> DelayedOFUState:
        penalty = self.ridge * (1 if self.link == "linear" else self._kappa(self.theta_norm))
        model = Estimator._start(spec, self.link, penalty, self.refit, self._may_lack_ridge)
        log_det = Sum.of(jnp.zeros(model.theta.shape[:-1]))
        gram = Gram.start(spec, self.ridge)._for_widths(spec)
        return DelayedOFUState(model, Received(gram, log_det))

    def select(
        self, state: DelayedOFUState, key: Array, context: Context, clock: Clock
    ) -> tuple[DelayedOFUState, Choice]:
        gram, log_det = state.received
        state = state._replace(received=Received(gram._seeing(context), log_det))
        model = state.model.refitted(clock.round)
        upper = model.predictors(context) + self.widths(state, context, clock)
        choice = choose_best(key, jnp.where(model.exists, upper, 0.0), context)
        memo = models.played(context, choice.action)
        return state._replace(model=model), choice._replace(memo=memo)

    def widths(self, state: DelayedOFUState, context: Context, clock: Clock) -> Array:
        gram, log_det = state.received
        noise = self.sigma / self._kappa(self.theta_norm)
        noise *= jnp.sqrt(jnp.sum(log_det.value) - 2 * jnp.log(self.delta))
        radius = self.confidence_scale * (jnp.sqrt(self.ridge) * self.theta_norm + noise)
        return radius * gram.widths(context)

    def observe(
        self, state: DelayedOFUState, decision: Decision, reward: Array, clock: Clock
    ) -> DelayedOFUState:
        return state.add(decision.memo, reward)

    def learn(
        self,
        state: DelayedOFUState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> DelayedOFUState:
        return state.add(models.played(context, action), reward)
