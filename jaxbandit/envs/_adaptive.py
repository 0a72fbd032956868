"""Adversaries that react to the arms played.

Regret is against the rewards that they did set, not those they would have set for another player.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.protocols import Environment
from .._core.values import Spec
from ._rewards import BinaryRewards, Drawn, Returned, from_function


class Watching(Environment):
    """An adversary whose state is the last `memory` actions, newest first, or -1 for none."""

    _: KW_ONLY
    memory: int = 20

    def init(self, key: Array, spec: Spec) -> Array:
        return jnp.full(self.memory, -1, jnp.int32)

    def update(self, state: Array, action: Array) -> Array:
        return jnp.concatenate([action[None], state[:-1]])


class Adaptive(Watching):
    """An adversary given as a function, which sees the latest actions.

    Args:
        function: `(t, key, past)` to what the function of `Scripted` returns. `past` is `[memory]`:
            the last actions, newest first, with -1 before the first round.
        memory: how many actions it sees.
    """

    function: Callable[[Array, Array, Array], Returned]

    def validate(self) -> None:
        checks.function(self, "function")
        checks.number(self, "memory", at_least=1)

    def draw(self, state: Array, key: Array, t: Array) -> Drawn:
        return from_function(self.function(t, key, state))


class PunishFavourite(Watching, BinaryRewards):
    """An arm's mean falls from 1 to 0 with its share of the last `memory` plays.

    Args:
        arms: how many there are.
        memory: how many plays count.
    """

    arms: int = 2

    def validate(self) -> None:
        checks.number(self, "arms", "memory", at_least=1)

    def draw(self, state: Array, key: Array, t: Array) -> Drawn:
        shares = jax.nn.one_hot(state, self.arms).mean(axis=0)
        return self._with_rewards(key, Context(index=0, arms=self.arms), 1 - shares)
