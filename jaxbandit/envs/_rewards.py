"""Realised rewards from mean rewards."""

import contextvars

from jax import Array

from .._core.context import Context
from .._core.protocols import Drawn, Environment
from .._core.values import UNIT_INTERVAL
from .._numerics import draws

Returned = tuple[Context, Array] | Drawn  # by a user's function

_NOISE_STREAM = 1
# While a slate's rewards are traced, since several arms' are then seen together.
EACH_ARM_APART = contextvars.ContextVar("each arm apart", default=False)


def noise_shape(arms: int) -> tuple[int, ...]:
    """Shape a round's noise. Where one arm's reward is seen, all share a draw.

    That is quicker, and tightens paired comparisons.
    """
    return (arms,) if EACH_ARM_APART.get() else ()


def realise(link: str, key: Array, means: Array, noise: Array | float = 0.0) -> Array:
    """Draw Gaussian, Bernoulli or Poisson rewards, by link."""
    shape = noise_shape(len(means))
    if link == "linear":
        # With an axis of 1 they do not come in pairs, so only those of played arms are computed.
        return means + noise * draws.normal(key, (1, *shape), stream=_NOISE_STREAM)[0]
    if link == "logistic":
        return (draws.uniform(key, shape, stream=_NOISE_STREAM) < means).astype(float)
    return draws.poisson(key, means, stream=_NOISE_STREAM)


class BinaryRewards(Environment):
    """An environment whose rewards are 0 or 1."""

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def _with_rewards(self, key: Array, context: Context, means: Array) -> Drawn:
        return context, means, realise("logistic", key, means)


def from_function(drawn: Returned) -> Drawn:
    """Complete the round that a user's function returned. Means default to the rewards."""
    if not (isinstance(drawn, tuple) and len(drawn) in (2, 3, 4)):
        raise TypeError(
            "the function must return (context, rewards), (context, means, rewards) or "
            "(context, means, rewards, signals)"
        )
    return (drawn[0], drawn[1], drawn[1]) if len(drawn) == 2 else drawn
