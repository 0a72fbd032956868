"""Exponential weights over a finite class of reward functions."""

import math
from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.values import Spec
from .._numerics.advice import Functions, ask_functions
from .._numerics.sums import Sum, softmax
from ._summary import SummaryOracle


class FiniteOracle(SummaryOracle):
    """Exponential weights, ∝ exp(-rate·Σ(f - y)²). The state is their logarithms."""

    functions: Functions

    def validate(self) -> None:
        checks.function(self, "functions")

    def init(self, key: Array, spec: Spec) -> Sum:
        return Sum.of(jnp.zeros(self._size(spec)))

    def predict(self, state: Sum, context: Context) -> Array:
        table = ask_functions(self.functions, context)
        valid = jnp.all((table >= 0) & (table <= 1), axis=0)
        return jnp.where(valid, jnp.clip(self._combine(softmax(state), table), 0, 1), jnp.nan)

    def _summarise(self, context: Context, action: Array) -> Array:
        return ask_functions(self.functions, context)[:, action]

    def _learn(self, state: Sum, predicted: Array, reward: Array) -> Sum:
        return state.add(-self._rate * (predicted - reward) ** 2)

    def estimate(self, state: Sum) -> Array:
        """The weight of each function."""
        return softmax(state)

    def _size(self, spec: Spec) -> int:
        return len(ask_functions(self.functions, spec.context))

    @property
    def _rate(self) -> float:
        raise NotImplementedError

    def _combine(self, weights: Array, table: Array) -> Array:
        raise NotImplementedError


class Vovk(FiniteOracle):
    """Vovk's aggregating algorithm, whose regret against M functions is at most ½·ln M.

    Args:
        functions: from a `Context` to `[functions, arms]` mean rewards in [0, 1]; see
            `jaxbandit.classes`.
    """

    def regret_bound(self, spec: Spec) -> float:
        return math.log(self._size(spec)) / 2

    @property
    def _rate(self) -> float:
        return 2.0

    def _combine(self, weights: Array, table: Array) -> Array:
        if_zero, if_one = (weights @ jnp.exp(-2 * (table - y) ** 2) for y in (0, 1))
        return 0.5 + jnp.log(if_one / if_zero) / 4


class Hedge(FiniteOracle):
    """The weighted mean of the functions: stabler than `Vovk`, with regret at most (ln M)/rate.

    Args:
        functions: as in `Vovk`.
        rate: a function's weight is exp(-rate·Σ(f - y)²). At most ½.
    """

    _: KW_ONLY
    rate: float = 1 / 18

    def validate(self) -> None:
        super().validate()
        checks.number(self, "rate", above=0, at_most=0.5)  # the regret bound holds up to ½

    def regret_bound(self, spec: Spec) -> float:
        return math.log(self._size(spec)) / self.rate

    @property
    def _rate(self) -> float:
        return self.rate

    def _combine(self, weights: Array, table: Array) -> Array:
        return weights @ table
