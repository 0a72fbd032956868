"""Trusting the estimate."""

from dataclasses import KW_ONLY

from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.values import Choice, Clock
from .._numerics.choices import choose_best, choose_random, evenly, tied_for_best
from ._glm import GLMPolicy, GLMState
from ._probability_matching import drawn_from


class Greedy(GLMPolicy):
    """Plays argmax x'θ̂, where θ̂ is the estimate from the rewards received.

    Args:
        link: "linear", "logistic" or "poisson".
        ridge: the penalty λ. At 0, play stays uniform until the estimate exists.
        refit: how often the estimate is made exact; see `DUCB`.
    """

    def _choose(self, state: GLMState, key: Array, context: Context, clock: Clock) -> Choice:
        return choose_best(key, state.model.predictors(context), context)


class EpsilonGreedy(GLMPolicy):
    """Plays uniformly with probability `epsilon`, and otherwise as `Greedy` does.

    Args:
        link: "linear", "logistic" or "poisson".
        ridge: the penalty λ. At 0, play stays uniform until the estimate exists.
        refit: how often the estimate is made exact; see `DUCB`.
        epsilon: the probability of playing uniformly.
    """

    _: KW_ONLY
    epsilon: float = 0.05

    def validate(self) -> None:
        super().validate()
        checks.number(self, "epsilon", at_least=0, at_most=1)

    def _choose(self, state: GLMState, key: Array, context: Context, clock: Clock) -> Choice:
        best = tied_for_best(state.model.predictors(context), context)
        mixed = self.epsilon * evenly(context.mask) + (1 - self.epsilon) * evenly(best)
        return choose_random(key, mixed, context)

    probabilities = drawn_from
