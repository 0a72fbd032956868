"""Problems that change as they are played."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.component import parts
from .._core.context import Context
from .._core.protocols import Environment
from .._core.values import Spec, State
from .._numerics import draws
from ._glm import GLM, World
from ._rewards import Drawn
from ._wrapper import Wrapper


def period_number(t: Array, period: Array | float) -> Array:
    """Number the stretch of `period` rounds that holds round t, from 0."""
    return (t - 1) // jnp.asarray(period).astype(jnp.int32)


def check_period(owner: Environment) -> None:
    checks.number(owner, "period", at_least=1, at_most=2**30, whole=True)


class Drifting(GLM):
    """A `GLM` whose θ* turns in a random plane.

    Args:
        link, dim, arms, noise, theta, theta_norm, features, fixed_arms: as in `GLM`.
        period: the rounds that a full circle takes.
    """

    _: KW_ONLY
    period: float = 10_000

    def validate(self) -> None:
        super().validate()
        checks.number(self, "dim", at_least=2)
        check_period(self)

    def init(self, key: Array, spec: Spec) -> World:
        world = super().init(key, spec)
        theta, other = world.theta, draws.sphere(key, world.theta.shape, stream=3)
        other -= theta * (other @ theta) / jnp.maximum(theta @ theta, 1e-30)
        return world._replace(change=other * jnp.sqrt((theta @ theta) / (other @ other)))

    def theta_at(self, state: World, t: Array) -> Array:
        phase = (t - 1) % jnp.asarray(self.period).astype(jnp.int32)
        angle = 2 * math.pi * phase.astype(float) / self.period
        return jnp.cos(angle) * state.theta + jnp.sin(angle) * state.change


class Switching(GLM):
    """A `GLM` whose θ* is drawn afresh from time to time, at the same norm.

    Args:
        link, dim, arms, noise, theta, theta_norm, features, fixed_arms: as in `GLM`.
        period: the rounds for which each θ* holds.
    """

    _: KW_ONLY
    period: float = 1000

    def validate(self) -> None:
        super().validate()
        check_period(self)

    def init(self, key: Array, spec: Spec) -> World:
        return super().init(key, spec)._replace(change=draws.fork(key, 0))

    def theta_at(self, state: World, t: Array) -> Array:
        number = period_number(t, self.period)
        direction = draws.sphere(draws.fork(state.change, number), state.theta.shape)
        return jnp.where(number == 0, state.theta, jnp.linalg.norm(state.theta) * direction)


class Wrapped(NamedTuple):
    inner: State
    key: Array


class Sleeping(Wrapper):
    """An environment whose arms come and go.

    If none would be available, one is chosen at random. Regret is against the best available arm.

    Args:
        env: any environment.
        probability: that an arm is available.
        period: the rounds for which one draw of the available arms holds.
    """

    _: KW_ONLY
    probability: float = 0.5
    period: float = 1

    def validate(self) -> None:
        super().validate()
        checks.number(self, "probability", above=0, at_most=1)
        check_period(self)

    def init(self, key: Array, spec: Spec) -> Wrapped:
        # Forked by depth, so that the inner draws are those of `env` alone, even when nested.
        depth = sum(isinstance(part, Sleeping) for part in parts(self))
        return Wrapped(self.env.init(key, spec), draws.fork(key, 2**31 - depth))

    def draw(self, state: Wrapped, key: Array, t: Array) -> Drawn:
        drawn = self.env.draw(state.inner, key, t)
        context = drawn[0]
        own = draws.fork(state.key, period_number(t, self.period))
        luck = jnp.where(context.mask, draws.uniform(own, (context.arms,)), 2.0)
        available = context.mask & ((luck < self.probability) | (luck == jnp.min(luck)))
        masked = Context(
            context.features,
            covariates=context.covariates,
            index=context.index,
            available=available,
        )
        return (masked, *drawn[1:])  # type: ignore[return-value]

    def _inner(self, state: Wrapped) -> State:
        return state.inner

    def _holding(self, state: Wrapped, inner: State) -> Wrapped:
        return state._replace(inner=inner)
