"""EXP4 with delay-adapted loss estimators: Algorithm 1 of Levy, Erez, Cohen and Mansour."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.protocols import Policy
from .._core.trees import tree_where
from .._core.values import UNIT_INTERVAL, Choice, Clock, Decision, Flags, Spec
from .._numerics.advice import Ballot, Experts, ask_experts, votes
from .._numerics.choices import choose_random
from .._numerics.sums import Sum, softmax
from ._doubling import Epoch, StepSize
from ._probability_matching import drawn_from

BAD_EXPERT = "an expert names an arm that does not exist, or a context's index is not in its table"


class EXP4State(NamedTuple):
    log_weights: Sum  # products of weights would underflow, and lose the best expert for good
    weights: Array  # p_t, frozen for all of round t's arrivals
    step: StepSize
    misadvised: Array


class EXP4(Policy):
    """Exponential weights over experts, dividing a late loss by the probability it was played with.

    A loss is 1 - reward. After Auer, Cesa-Bianchi, Freund and Schapire (2002).

    Args:
        experts: a function from a `Context` to `[experts]` arm numbers; see `jaxbandit.classes`. A
            vote for an unavailable arm is spread evenly over the available ones.
        eta: the step size η.
        total_delay: D, from which η = √(ln N / (KT + D)). With neither, η is tuned by doubling.
        skip_after: ignore rewards whose delay is longer than this.
    """

    experts: Experts
    _: KW_ONLY
    eta: float | None = None
    total_delay: float | None = None
    skip_after: float | None = None

    def validate(self) -> None:
        checks.function(self, "experts")
        checks.number(self, "eta", "total_delay", at_least=0, optional=True)
        checks.number(self, "skip_after", at_least=0, whole=True, infinite=True, optional=True)
        if self.eta is not None and self.total_delay is not None:
            raise checks.fail(self, "give eta or total_delay, not both")

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def init(self, key: Array, spec: Spec) -> EXP4State:
        count = len(ask_experts(self.experts, spec.context)[0])
        eta, epoch = jnp.zeros(()), None
        if self.eta is not None:
            eta += self.eta
        elif self.total_delay is not None:
            eta += jnp.sqrt(math.log(count) / (float(spec.arms * spec.horizon) + self.total_delay))
        else:
            epoch = Epoch.first(spec, skips=self.skip_after is not None)
        uniform = Sum.of(jnp.zeros(count))
        return EXP4State(uniform, softmax(uniform), StepSize(eta, epoch), jnp.array(False))

    def select(
        self, state: EXP4State, key: Array, context: Context, clock: Clock
    ) -> tuple[EXP4State, Choice]:
        advice, invalid = ask_experts(self.experts, context)
        step, restarts = state.step.enter(clock.round, context.arms, len(advice), self.skip_after)
        log_weights = tree_where(restarts, Sum.of(jnp.zeros(len(advice))), state.log_weights)
        weights = softmax(log_weights)
        choice = choose_random(key, votes(advice, context) @ weights, context)
        state = EXP4State(log_weights, weights, step, state.misadvised | invalid)
        return state, choice._replace(memo=Ballot.of(advice, choice.action, context))

    probabilities = drawn_from

    def observe(
        self, state: EXP4State, decision: Decision, reward: Array, clock: Clock
    ) -> EXP4State:
        step, eta = state.step.receive(decision.round, clock.round, self.skip_after)
        agreed = decision.memo.votes(len(state.weights))
        loss = self._loss_estimate(1 - reward, decision.propensity, agreed @ state.weights)
        return state._replace(log_weights=state.log_weights.add(-eta * loss * agreed), step=step)

    def _loss_estimate(self, loss: Array, when_played: Array, now: Array) -> Array:
        """Weigh a loss by its arm's probabilities in its own context."""
        return loss / when_played

    def learn(
        self,
        state: EXP4State,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> EXP4State:
        if state.step.epoch is not None:
            raise checks.fail(
                self, "doubling would forget history at its next restart; give eta or total_delay"
            )
        # Never the larger probability of EXP4DALE: on another policy's plays, that would shrink the
        # losses of whichever expert leads.
        loss = (1 - reward) / checks.propensity(self, propensity)
        advice, invalid = ask_experts(self.experts, context)
        agreed = votes(advice, context)[action]
        log_weights = state.log_weights.add(-state.step.eta * loss * agreed)
        return state._replace(log_weights=log_weights, misadvised=state.misadvised | invalid)

    def _extended(self, state: EXP4State, rounds: int) -> EXP4State:
        return state._replace(step=state.step.extended(rounds))

    def estimate(self, state: EXP4State) -> Array:
        """The weight of each expert."""
        return softmax(state.log_weights)

    def errors(self, state: EXP4State) -> Flags:
        return {BAD_EXPERT: state.misadvised}


class EXP4DALE(EXP4):
    """Exponential weights over experts, with losses shrunk for the drift during their delay.

    A late loss is divided by the larger of two probabilities of its arm in its own context: the one
    it was played with, and the one that the current weights give. A loss is 1 - reward.

    Algorithm 1 of Levy, Erez, Cohen and Mansour's paper on adversarial contextual bandits with
    delayed feedback (NeurIPS 2025).

    Args:
        experts: a function from a `Context` to `[experts]` arm numbers; see `jaxbandit.classes`. A
            vote for an unavailable arm is spread evenly over the available ones.
        eta: the step size η.
        total_delay: D, from which η = √(ln N / (KT + D)). With neither, η is tuned by doubling.
        skip_after: ignore rewards whose delay is longer than this.
    """

    def _loss_estimate(self, loss: Array, when_played: Array, now: Array) -> Array:
        return loss / jnp.maximum(when_played, now)
