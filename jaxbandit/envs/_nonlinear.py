"""Synthetic problems whose mean rewards are not linear."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.protocols import Drawn, Environment
from .._core.values import Spec, State
from .._numerics import draws
from ._rewards import realise


class Wheel(Environment):
    """The wheel (Riquelme, Tucker and Snoek, 2018), where only exploring finds the large rewards.

    The two covariates x are uniform on the unit disc. Arm 0 is safe, with mean 1.2, and the other
    four have mean 1, all with standard deviation 0.05. Where ‖x‖ ≥ δ, the arm of x's quadrant has
    mean 50 and standard deviation 0.01: arms 1 to 4 for the signs ++, +−, −+ and −−. Uniform play
    loses 0.16δ² + 39.16(1 − δ²) a round.

    Args:
        delta: δ, from 0 to 1. The nearer to 1, the rarer the large rewards.
    """

    delta: float = 0.95

    def validate(self) -> None:
        checks.number(self, "delta", at_least=0, at_most=1)

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        radius = jnp.sqrt(draws.uniform(key, stream=2))
        x, arms = radius * draws.sphere(key, (2,)), jnp.arange(5)
        large = (radius >= self.delta) & (arms == 1 + 2 * (x[0] < 0) + (x[1] < 0))
        means = jnp.where(large, 50.0, jnp.where(arms == 0, 1.2, 1.0))
        rewards = realise("linear", key, means, jnp.where(large, 0.01, 0.05))
        return Context(covariates=x, arms=5), means, rewards


class Nonlinear(Environment):
    """Mean rewards h(x'θ*) with Gaussian noise, for an even h that no linear model can follow.

    Each seed draws θ*, and each round the arms' features x, uniformly on the unit sphere.

    Args:
        shape: "quadratic" for h(v) = 10v², or "cosine" for h(v) = cos 3v.
        dim: the length of a feature vector, at least 2.
        arms: how many there are.
        noise: the standard deviation of the noise.
    """

    shape: Literal["quadratic", "cosine"] = "quadratic"
    dim: int = 10
    arms: int = 10
    noise: float = 0.1

    def validate(self) -> None:
        checks.number(self, "dim", at_least=2)
        checks.number(self, "arms", at_least=1)
        checks.number(self, "noise", at_least=0)

    def init(self, key: Array, spec: Spec) -> Array:
        return draws.sphere(key, (self.dim,), stream=2)

    def draw(self, state: Array, key: Array, t: Array) -> Drawn:
        features = draws.sphere(key, (self.arms, self.dim))
        v = features @ state
        means = 10 * v**2 if self.shape == "quadratic" else jnp.cos(3 * v)
        return Context(features), means, realise("linear", key, means, self.noise)
