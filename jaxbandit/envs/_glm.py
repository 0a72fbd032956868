"""Synthetic generalised linear problems."""

import math
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.protocols import Environment
from .._core.values import Spec
from .._numerics import draws
from .._numerics.links import LINKS, check_link
from ._rewards import BinaryRewards, Drawn, realise

DEFAULT_SIZE = 10


class World(NamedTuple):
    theta: Array  # θ*
    features: Array | None  # [arms, dim], where a seed has fixed arms of its own
    change: Any = None  # for a θ* that moves


def _settle_size(env: Environment, name: str, implied: int | None) -> None:
    """Fill in `dim` or `arms` from the arrays given, or with the default."""
    if getattr(env, name) is None:
        env._set(name, implied or DEFAULT_SIZE)
    checks.number(env, name, at_least=1)


class GLM(Environment):
    """Mean rewards g(x'θ*), with Gaussian, Bernoulli or Poisson noise to match the link.

    Args:
        link: "linear", "logistic" or "poisson".
        dim, arms: 10 each, unless `theta` or `features` says otherwise.
        noise: the standard deviation of the linear link's noise.
        theta: θ*, `[dim]`. By default each seed draws its own, uniformly on a sphere.
        theta_norm: that sphere's radius.
        features: a `[rows, dim]` matrix from which arms are resampled with replacement. By default
            they are uniform on the unit sphere.
        fixed_arms: draw the arms once per seed, not afresh in each round. With `features` and no
            `arms`, the matrix's rows are then the arms.
    """

    link: str = "linear"
    dim: int | None = None
    arms: int | None = None
    noise: float = 0.1
    _: KW_ONLY
    theta: Any = None
    theta_norm: float = 1.0
    features: Any = None
    fixed_arms: bool = False

    def validate(self) -> None:
        check_link(self.link)
        checks.number(self, "noise", "theta_norm", at_least=0)
        given = [np.shape(array) for array in (self.theta, self.features) if array is not None]
        _settle_size(self, "dim", given[0][-1] if given and given[0] else None)
        if self.theta is not None:
            checks.array(self, "theta", "dim", dim=self._shape[1])
        if self.features is not None:
            checks.array(self, "features", "rows", "dim", dim=self._shape[1])
        rows = len(self.features) if self.fixed_arms and self.features is not None else None
        _settle_size(self, "arms", rows)

    @property
    def _shape(self) -> tuple[int, int]:
        return self.arms or 0, self.dim or 0

    @property
    def reward_range(self) -> tuple[float, float] | None:
        noiseless = self.link == "linear" and (checks.is_traced(self.noise) or self.noise == 0)
        return None if noiseless else LINKS[self.link].reward_range

    def init(self, key: Array, spec: Spec) -> World:
        theta = self._draw_theta(key) if self.theta is None else jnp.asarray(self.theta, float)
        return World(theta, self._draw_arms(key) if self.fixed_arms and not self._shared else None)

    def draw(self, state: World, key: Array, t: Array) -> Drawn:
        features = self._draw_arms(key) if state.features is None else state.features
        means = LINKS[self.link].mean(features @ self.theta_at(state, t))
        return Context(features), means, realise(self.link, key, means, self.noise)

    def theta_at(self, state: World, t: Array) -> Array:
        """θ* in round `t`, given the environment's `state`, such as `Snapshot.env_state`."""
        return state.theta

    @property
    def _shared(self) -> bool:
        """Whether the rows of `features` are the arms, so that no seed needs a copy."""
        return self.fixed_arms and self.features is not None and len(self.features) == self.arms

    def _draw_theta(self, key: Array) -> Array:
        return self.theta_norm * draws.sphere(key, self._shape[1:], stream=2)

    def _draw_arms(self, key: Array) -> Array:
        if self.features is None:
            return draws.sphere(key, self._shape)
        pool = jnp.asarray(self.features, float)
        if self._shared:
            return pool
        return pool[draws.integer(key, len(pool), self._shape[:1])]


class LinearBernoulli(BinaryRewards):
    """Rewards in {0, 1} whose mean x'θ* is linear, as Delayed SupLinUCB assumes.

    Features and θ* are unit vectors (1, u)/√2 with u uniform on a sphere, so that a mean is
    (1 + u'v)/2 and lies in [0, 1].

    Args:
        dim: the length of a feature vector, at least 2.
        arms: how many there are.
        fixed_arms: draw the arms once per seed, not afresh in each round.
    """

    dim: int = DEFAULT_SIZE
    arms: int = DEFAULT_SIZE
    _: KW_ONLY
    fixed_arms: bool = False

    def validate(self) -> None:
        checks.number(self, "dim", at_least=2)
        checks.number(self, "arms", at_least=1)

    @property
    def link(self) -> str:
        """The link under which a policy's model is right."""
        return "linear"

    def init(self, key: Array, spec: Spec) -> World:
        theta = self._lifted(key, 1, stream=2)[0]
        return World(theta, self._lifted(key, self.arms) if self.fixed_arms else None)

    def draw(self, state: World, key: Array, t: Array) -> Drawn:
        features = self._lifted(key, self.arms) if state.features is None else state.features
        means = jnp.clip(features @ state.theta, 0, 1)
        return self._with_rewards(key, Context(features), means)

    def _lifted(self, key: Array, count: int, stream: int = 0) -> Array:
        directions = draws.sphere(key, (count, self.dim - 1), stream=stream)
        return jnp.concatenate([jnp.ones((count, 1)), directions], axis=1) * math.sqrt(0.5)
