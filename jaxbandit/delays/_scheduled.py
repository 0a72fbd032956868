"""Delays that are fixed in advance."""

import math
from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import checks
from .._core.protocols import Delay
from .._core.values import Outcome, Spec, State


def until_multiple(t: Array, size: Array | float) -> Array:
    """Rounds from t to the next multiple of `size`."""
    return (-t % jnp.asarray(size).astype(jnp.int32)).astype(float)


class Constant(Delay):
    """The same delay for every reward.

    Args:
        rounds: a whole number. 0 is the ordinary bandit, and `inf` gives no feedback.
    """

    rounds: float

    def validate(self) -> None:
        checks.number(self, "rounds", at_least=0, whole=True, infinite=True)

    @property
    def mean(self) -> float:
        """The same as `rounds`."""
        return self.rounds

    @property
    def largest(self) -> float:
        return self.rounds

    def draw(self, state: State, key: Array, t: Array, outcome: Outcome) -> tuple[State, Array]:
        return state, jnp.asarray(self.rounds)


class Batched(Delay):
    """Rewards arrive together, at the end of each batch of rounds.

    Args:
        size: the rounds in a batch.
        mean: in place of `size`. A mean delay of m stands for a size of 2m + 1.
    """

    size: float | None = None
    _: KW_ONLY
    mean: float | None = None

    def validate(self) -> None:
        checks.number(self, "mean", at_least=0, optional=True)
        if self.size is None:
            if self.mean is None:
                raise checks.fail(self, "give size or mean=")
            self._set("size", 2 * self.mean + 1)
        checks.number(self, "size", at_least=1, at_most=2**30, whole=True)
        if not checks.is_traced(self.size) and self.mean not in (None, self.largest / 2):
            raise checks.fail(self, "give size or mean, not both")
        self._set("mean", self.largest / 2)

    @property
    def largest(self) -> float:
        assert self.size is not None
        return self.size - 1

    def draw(self, state: State, key: Array, t: Array, outcome: Outcome) -> tuple[State, Array]:
        return state, until_multiple(t, self.largest + 1)


class Blocks(Delay):
    """An adversary's blocks, in which delays count down to 0 so that all arrive together.

    Args:
        longest: the first delay in a block, which has one more round than this.
        total: the delay that it may spend. It plays as many whole blocks as that pays for, and
            then delays nothing.
    """

    longest: float
    _: KW_ONLY
    total: float = math.inf

    def validate(self) -> None:
        checks.number(self, "longest", at_least=0, below=2**30, whole=True)
        checks.number(self, "total", at_least=0, infinite=True)

    @property
    def largest(self) -> float:
        return self.longest

    def draw(self, state: State, key: Array, t: Array, outcome: Outcome) -> tuple[State, Array]:
        delay = until_multiple(t, self.longest + 1)
        spent = (t.astype(float) + delay) * self.longest / 2  # once this block has ended
        return state, jnp.where(spent <= self.total, delay, 0.0)


class Sequence(Delay):
    """Given delays, the same for every seed.

    Args:
        values: `[rounds]`, at least as many as the horizon: whole numbers from 0, or `inf`.
    """

    values: Any

    def validate(self) -> None:
        checks.array(self, "values", "rounds", finite=False)
        if not checks.is_traced(self.values):
            valid = (self.values >= 0) & (self.values == np.floor(self.values.astype(float)))
            checks.every(self, "values", valid, "be whole rounds from 0, or inf for never")

    @property
    def largest(self) -> float:
        return float(self.values.max())

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("values", self.values.astype(float))  # a 64-bit integer would wrap on a device

    def init(self, key: Array, spec: Spec) -> State:
        if len(self.values) < spec.horizon:
            raise checks.fail(
                self,
                f"it has {len(self.values):,} values, fewer than the horizon of {spec.horizon:,}; "
                "give more, or resample them with Empirical",
            )
        return ()

    def draw(self, state: State, key: Array, t: Array, outcome: Outcome) -> tuple[State, Array]:
        return state, jnp.asarray(self.values)[t - 1]
