"""Finding the round in which a lasting fault began, such as a NaN in the policy's state.

Looking at the whole state in every round could take far longer than the run. So a first pass looks
every `stride` rounds, and only a faulty run is played again, to look at each round of one stride.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.control_flow import when
from .._core.values import Flags
from . import faults


class Watch(NamedTuple):
    stride: Array
    closely_until: Array  # every round of the stride that ends here is looked at
    since: dict[str, Array]  # the look from which each message has applied; 0 if it does not

    @classmethod
    def start(cls, stride: int, closely_until: Array | int, flags: Flags) -> "Watch":
        since = dict.fromkeys(flags, jnp.zeros((), jnp.int32))
        return cls(jnp.int32(stride), jnp.asarray(closely_until, jnp.int32), since)

    def is_due(self, t: Array) -> Array:
        close = (t <= self.closely_until) & (t > self.closely_until - self.stride)
        return close | (t % self.stride == 0)

    def look(self, due: Array | bool, t: Array, flags: Callable[[], Flags]) -> "Watch":
        def dated(since: dict[str, Array]) -> dict[str, Array]:
            return {text: faults.since(since[text], flag, t) for text, flag in flags().items()}

        return self._replace(since=when(due, dated, self.since))

    @property
    def earliest(self) -> Array:
        """The first look from which some fault has applied; 0 if none does."""
        rounds = jnp.stack(list(self.since.values()))
        return jnp.min(jnp.where(rounds > 0, rounds, jnp.max(rounds)))
