"""The three inverse links g of a generalised linear model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.values import ANY_REWARD, UNIT_INTERVAL

Elementwise = Callable[[Array], Array]


class Link(NamedTuple):
    mean: Elementwise  # g
    slope: Elementwise  # ġ
    predictor: Elementwise  # g⁻¹
    reward_range: tuple[float, float]

    def least_slope(self, radius: Array | float) -> Array:
        """Return κ, the infimum of ġ(x'θ) over ‖x‖ ≤ 1 and ‖θ‖ ≤ `radius`."""
        return self.slope(-jnp.asarray(radius))


def _logistic_slope(predictor: Array) -> Array:
    decay = jnp.exp(-jnp.abs(predictor))  # p(1 - p) would round to zero in one tail
    return decay / (1 + decay) ** 2


LINKS = {
    "linear": Link(lambda v: v, jnp.ones_like, lambda y: y, ANY_REWARD),
    "logistic": Link(jax.nn.sigmoid, _logistic_slope, jax.scipy.special.logit, UNIT_INTERVAL),
    "poisson": Link(jnp.exp, jnp.exp, jnp.log, (0.0, math.inf)),
}


def check_link(name: str) -> None:
    checks.one_of("link", name, LINKS)
