"""Calling a finite class of experts or of reward functions, and checking what it returns.

An expert that votes for an unavailable arm is taken to play uniformly among the available ones.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.context import Context

Experts = Callable[[Context], Any]  # gives [experts] arm numbers
Functions = Callable[[Context], Any]  # gives [functions, arms] mean rewards


def ask_experts(experts: Experts, context: Context, name: str = "experts") -> tuple[Array, Array]:
    """Return each expert's arm, and whether any of those does not exist."""
    advice = jnp.asarray(experts(context))
    if advice.ndim != 1 or not advice.size or not jnp.issubdtype(advice.dtype, jnp.integer):
        raise ValueError(
            f"{name} must return one integer arm number per expert, shape [experts], "
            f"not {advice.dtype}{list(advice.shape)}"
        )
    return advice.astype(jnp.int32), jnp.any((advice < 0) | (advice >= context.arms))


def ask_functions(functions: Functions, context: Context) -> Array:
    table = jnp.asarray(functions(context), float)
    if table.ndim != 2 or table.shape[1] != context.arms or not table.size:
        raise ValueError(
            f"functions must return mean rewards of shape [functions, arms={context.arms}], "
            f"not {list(table.shape)}"
        )
    return table


def votes(advice: Array, context: Context) -> Array:
    """`[arms, experts]`: the probability with which each expert plays each arm."""
    named = (advice == jnp.arange(context.arms, dtype=jnp.int32)[:, None]).astype(float)
    if context.available is None:
        return named
    available = context.mask.astype(float)
    return available[:, None] * (named + (1 - available @ named) / jnp.sum(available))


def expected_rewards(advice: Array, means: Array, context: Context) -> Array:
    """Each expert's mean reward."""
    return jnp.where(context.mask, means, 0.0) @ votes(advice, context)


class Ballot(NamedTuple):
    """The votes for one arm, at a bit per expert: small enough to wait with a pending reward."""

    named: Array  # the experts that named the arm
    stray: Array | None  # those that named an unavailable one
    share: Array | None  # what each of those gives to every available arm

    @classmethod
    def of(cls, advice: Array, action: Array, context: Context) -> "Ballot":
        if context.available is None:
            return cls(_pack(advice == action), None, None)
        share = 1 / jnp.sum(context.mask.astype(float))
        return cls(_pack(advice == action), _pack(~context.mask[advice]), share)

    def votes(self, experts: int) -> Array:
        named = _unpack(self.named, experts)
        if self.stray is None or self.share is None:
            return named
        return named + _unpack(self.stray, experts) * self.share


def _pack(flags: Array) -> Array:
    bits = jnp.pad(flags.astype(jnp.uint32), (0, -len(flags) % 32)).reshape(-1, 32)
    return jnp.sum(bits << jnp.arange(32, dtype=jnp.uint32), axis=1, dtype=jnp.uint32)


def _unpack(words: Array, count: int) -> Array:
    bits = (words[:, None] >> jnp.arange(32, dtype=jnp.uint32)) & 1
    return bits.reshape(-1)[:count].astype(jnp.int32).astype(float)
