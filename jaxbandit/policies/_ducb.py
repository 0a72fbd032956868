"""Delayed UCB: Algorithm 1 of Zhou, Xu and Blanchet (2019)."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.values import Choice, Clock, Spec
from .._numerics.choices import choose_best
from .._numerics.estimator import Estimator
from .._numerics.gram import Gram
from .._numerics.models import played
from ._glm import ConfidencePolicy


class DUCBState(NamedTuple):
    model: Estimator  # of the rewards received
    design: Gram  # V, over every play
    learnt: Array  # rows of history


class DUCB(ConfidencePolicy):
    """Optimism for generalised linear rewards, widened by the number of pending rewards G_t.

    After `warmup` uniform rounds it plays argmax x'θ̂ + β_t·‖x‖, with

        β_t = confidence_scale·(σ/κ)·√((d/2)·ln(1 + 2(t - G_t)/d) + ln(1/δ)) + delay_scale·√G_t.

    θ̂ is the MLE on the received rewards. The norm is in the inverse of V_t = ridge·I + Σxx', which
    counts every play, pending ones too. With one model per arm, d is arms·dim. Rows of history
    count towards t, and so towards the warm-up.

    Algorithm 1 of Zhou, Xu and Blanchet, "Learning in Generalized Linear Contextual Bandits with
    Stochastic Delays" (NeurIPS 2019).

    Args:
        link: "linear", "logistic" or "poisson".
        ridge: the penalty λ. At 0, the paper's value, play stays uniform until the MLE exists.
        refit: each arrival takes an online Newton step, and the MLE is refitted in full whenever
            the round count has grown by this factor. 1 refits before every decision, at O(T²);
            None never does, and keeps no history. The linear link is always exact.
        sigma: σ, the noise's sub-Gaussian constant.
        kappa: κ, the least slope of the link; by default, what follows from `theta_norm`.
        delta: δ, the probability of failure.
        theta_norm: a bound on ‖θ*‖.
        confidence_scale, delay_scale: factors on the two terms of β_t; 1 is the paper's rule.
        warmup: τ; by default d + ln(1/δ), rounded up.
    """

    _: KW_ONLY
    delay_scale: float = 1.0
    warmup: float | None = None

    def validate(self) -> None:
        super().validate()
        checks.number(self, "delay_scale", at_least=0)
        checks.number(self, "warmup", at_least=0, whole=True, optional=True)

    def init(self, key: Array, spec: Spec) -> DUCBState:
        design = Gram.start(spec, self.ridge)._for_widths(spec)
        return DUCBState(super().init(key, spec).model, design, jnp.zeros((), jnp.int32))

    def select(
        self, state: DUCBState, key: Array, context: Context, clock: Clock
    ) -> tuple[DUCBState, Choice]:
        state = state._replace(design=state.design._seeing(context))
        model = state.model.refitted(clock.round)
        upper = model.predictors(context) + self.widths(state, context, clock)

        usual = jnp.ceil(model.theta.size - jnp.log(self.delta))
        warm = clock.round + state.learnt > (usual if self.warmup is None else self.warmup)
        choice = choose_best(key, jnp.where(warm & model.exists, upper, 0.0), context)
        memo = played(context, choice.action)
        return DUCBState(model, state.design.add(memo), state.learnt), choice._replace(memo=memo)

    def widths(self, state: DUCBState, context: Context, clock: Clock) -> Array:
        t, pending = (clock.round + state.learnt).astype(float), clock.pending.astype(float)
        d = state.model.theta.size
        radius = (
            self.sigma
            / self._kappa(self.theta_norm + 1)
            * jnp.sqrt(d / 2 * jnp.log1p(2 * (t - pending) / d) - jnp.log(self.delta))
        )
        beta = self.confidence_scale * radius + self.delay_scale * jnp.sqrt(pending)
        return beta * state.design.widths(context)

    def learn(
        self,
        state: DUCBState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> DUCBState:
        row = played(context, action)
        return DUCBState(state.model.update(row, reward), state.design.add(row), state.learnt + 1)
