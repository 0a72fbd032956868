"""Playing on an oracle: DA-FA (Algorithm 2 of Levy, Erez, Cohen and Mansour), SquareCB."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.protocols import Oracle, Policy
from .._core.values import UNIT_INTERVAL, Choice, Clock, Decision, Flags, Spec, State
from .._numerics.choices import choose_random, evenly, masked_scores, tied_for_best
from ..oracles._summary import remember, update_from
from ._probability_matching import drawn_from

BAD_PREDICTION = "the oracle predicted a reward that is NaN or outside [0, 1]; check its functions"
_BARRIER_STEPS = 8


class OracleState(NamedTuple):
    oracle: State
    gamma: Array
    mispredicted: Array


class OraclePolicy(Policy):
    """Feeds each arrival to an oracle, and plays on the gaps between its predictions."""

    oracle: Oracle
    _: KW_ONLY
    gamma: float | None = None
    gamma_scale: float = 1.0
    delta: float = 0.05

    def validate(self) -> None:
        checks.instance(self, "oracle", Oracle, "an oracle, such as oracles.Vovk(functions)")
        checks.number(self, "gamma", at_least=0, optional=True)
        checks.number(self, "gamma_scale", at_least=0)
        checks.number(self, "delta", above=0, below=1)

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def init(self, key: Array, spec: Spec) -> OracleState:
        gamma: Array | float | None = self.gamma
        if gamma is None:
            gamma = jnp.sqrt(
                float(spec.horizon * spec.arms) / self._budget(self.oracle.regret_bound(spec))
            )
        return OracleState(
            self.oracle.init(key, spec), jnp.asarray(self.gamma_scale * gamma), jnp.array(False)
        )

    def select(
        self, state: OracleState, key: Array, context: Context, clock: Clock
    ) -> tuple[OracleState, Choice]:
        predicted = masked_scores(self.predict(state, context, clock), context)
        invalid = jnp.any(context.mask & ~((predicted >= 0) & (predicted <= 1)))
        choice = choose_random(key, self._probabilities(predicted, state.gamma, context), context)
        state = state._replace(mispredicted=state.mispredicted | invalid)
        return state, choice._replace(memo=remember(self.oracle, context, choice.action))

    probabilities = drawn_from

    def observe(
        self, state: OracleState, decision: Decision, reward: Array, clock: Clock
    ) -> OracleState:
        return state._replace(oracle=update_from(self.oracle, state.oracle, decision.memo, reward))

    def learn(
        self,
        state: OracleState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> OracleState:
        return state._replace(oracle=self.oracle.update(state.oracle, context, action, reward))

    def predict(self, state: OracleState, context: Context, clock: Clock) -> Array:
        return self.oracle.predict(state.oracle, context)

    def estimate(self, state: OracleState) -> State:
        """The oracle's estimate."""
        return self.oracle.estimate(state.oracle)

    def errors(self, state: OracleState) -> Flags:
        return {BAD_PREDICTION: state.mispredicted}

    def _budget(self, oracle_regret: Array | float) -> Array:
        """Return B in γ = √(TK/B)."""
        raise NotImplementedError

    def _probabilities(self, predicted: Array, gamma: Array, context: Context) -> Array:
        raise NotImplementedError


class DAFA(OraclePolicy):
    """Delay-adapted function approximation: plays argmax p·r̂ + (1/γ)·Σ ln p over distributions.

    r̂ is the oracle's latest prediction. The theorem assumes that rewards arrive in order.

    Algorithm 2 of Levy, Erez, Cohen and Mansour's paper on adversarial contextual bandits with
    delayed feedback (NeurIPS 2025).

    Args:
        oracle: an online least-squares regressor; see `jaxbandit.oracles`.
        gamma: γ; by default √(TK/(2R + 16·ln(4/δ))), with R the oracle's regret bound.
        gamma_scale: a factor on γ. The default γ explores a great deal.
        delta: δ, the probability of failure.
    """

    def _budget(self, oracle_regret: Array | float) -> Array:
        return 2 * oracle_regret + 16 * jnp.log(4 / self.delta)

    def _probabilities(self, predicted: Array, gamma: Array, context: Context) -> Array:
        return log_barrier(gamma * _gaps(predicted, context), context.mask)


class SquareCB(OraclePolicy):
    """Inverse gap weighting (Foster and Rakhlin, 2020): p = 1/(K + γ·gap), the rest to the best.

    Args:
        oracle: an online least-squares regressor; see `jaxbandit.oracles`.
        gamma: γ; by default √(TK/(R + ln(2/δ))), with R the oracle's regret bound.
        gamma_scale: a factor on γ.
        delta: δ, the probability of failure.
    """

    def _budget(self, oracle_regret: Array | float) -> Array:
        return oracle_regret + jnp.log(2 / self.delta)

    def _probabilities(self, predicted: Array, gamma: Array, context: Context) -> Array:
        best, arms = tied_for_best(predicted, context), jnp.sum(context.mask.astype(float))
        others = jnp.where(
            context.mask & ~best, 1 / (arms + gamma * _gaps(predicted, context)), 0.0
        )
        return others + (1 - jnp.sum(others)) * evenly(best)


def _gaps(predicted: Array, context: Context) -> Array:
    return jnp.where(context.mask, jnp.max(predicted) - predicted, 0.0)


def log_barrier(scaled_gaps: Array, available: Array) -> Array:
    """Return p = 1/(ν + γ·gap), with ν in [1, K] found by Newton's method on 1/Σp = 1."""
    counted = available.astype(float)
    nu = jnp.ones(())
    for _ in range(_BARRIER_STEPS):
        p = counted / (nu + scaled_gaps)
        total = jnp.sum(p)
        nu = jnp.clip(nu + total * (total - 1) / jnp.sum(p * p), 1, len(available))
    return counted / (nu + scaled_gaps)
