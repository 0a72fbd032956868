"""Circular functions and their inverses, accurate for arguments of any size."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jaxtools.series import bits, horner
from .simple import in_float64, with_sign_of

_WORDS, _WORD = 6, 2**32 - 1


@functools.cache
def _turns() -> np.ndarray:
    """Tabulate the part of a turn that each float64 exponent's last digit is worth, in 192 bits."""
    precision = 1400

    def arc_cotangent(n: int) -> int:
        return sum(
            (-1) ** k * ((1 << precision) // n ** (2 * k + 1) // (2 * k + 1)) for k in range(310)
        )

    turn = 32 * arc_cotangent(5) - 8 * arc_cotangent(239)  # Machin's formula
    fractions = [(1 << precision + 32 * _WORDS + e - 1075) // turn for e in range(2048)]
    return np.array([[x >> 32 * k & _WORD for k in range(_WORDS)] for x in fractions], np.uint64)


def _quarter_turns(size: Array) -> tuple[Array, Array]:
    """Reduce an angle to its nearest number of right angles, modulo 4, and what is left.

    The mantissa times its exponent's row is a fraction of a turn in fixed point, whose whole turns
    overflow harmlessly. That is Payne and Hanek's method.
    """
    raw = bits(size).astype(np.uint64)
    row = jnp.asarray(_turns()).at[(raw >> 52).astype(np.int32)].get(mode="clip")
    low, high = raw & _WORD, raw >> 32 & 2**20 - 1 | 2**20
    words, carry = [], jnp.zeros_like(raw)
    for k in range(_WORDS):
        product = low * row[..., k]
        total = carry + (product & _WORD) + (high * row[..., k - 1] if k else 0)
        words.append(total & _WORD)
        carry = (total >> 32) + (product >> 32)
    top, rest = words[5] << 32 | words[4], words[3] << 21 | words[2] >> 11
    left = (top << 2).astype(np.int64)  # in units of 2⁻⁶⁴ right angles, either way
    fraction = (left >> 32).astype(float) * 2.0**32 + (left & _WORD).astype(float)
    angle = (fraction + rest.astype(np.int64).astype(float) * 2.0**-51) * (math.pi / 2**65)
    small, nearest = size < math.pi / 4, ((top + 2**61) >> 62).astype(np.int32)
    return jnp.where(small, 0, nearest), jnp.where(
        small, size, jnp.where(size < np.inf, angle, np.nan)
    )


def _sine(quarters: Array, angle: Array) -> Array:
    """Compute the sine of `quarters` right angles plus an `angle` of at most half of one."""
    square = angle * angle
    odd, even = ([(-1) ** k / math.factorial(2 * k + n) for k in range(1, 9)] for n in (1, 0))
    sine, cosine = angle + angle * square * horner(square, odd), 1 + square * horner(square, even)
    value = jnp.where(quarters & 1 == 0, sine, cosine)
    return jnp.where(quarters & 2 == 0, value, -value)


def _odd(value: Array, x: Array) -> Array:
    return jnp.where(bits(x) < 0, -value, value)


@in_float64
def sin(x: Array) -> Array:
    return _odd(_sine(*_quarter_turns(abs(x))), x)


@in_float64
def cos(x: Array) -> Array:
    quarters, angle = _quarter_turns(abs(x))
    return _sine(quarters + 1, angle)


@in_float64
def tan(x: Array) -> Array:
    quarters, angle = _quarter_turns(abs(x))
    return _odd(_sine(quarters, angle) / _sine(quarters + 1, angle), x)


def _of_half_turns(x: Array, ahead: int) -> Array:
    within = x - 2 * jnp.round(x / 2)
    quarters = jnp.round(2 * within)
    return _sine(quarters.astype(np.int32) + ahead, (within - quarters / 2) * math.pi)


@in_float64
def sinpi(x: Array) -> Array:
    return _of_half_turns(x, 0)


@in_float64
def cospi(x: Array) -> Array:
    return _of_half_turns(x, 1)


@in_float64
def atan2(y: Array, x: Array) -> Array:
    y, x = jnp.broadcast_arrays(y, x)
    least, most = jnp.minimum(abs(y), abs(x)), jnp.maximum(abs(y), abs(x))
    ratio = jnp.where(most == 0, 0, jnp.where(least == np.inf, 1, least / most))
    turned = ratio > 0.5
    t = jnp.where(turned, (ratio - 1) / (ratio + 1), ratio)
    angle = t + t * (t * t) * horner(t * t, [(-1) ** k / (2 * k + 1) for k in range(1, 27)])
    angle += jnp.where(turned, math.pi / 4, 0)
    angle = jnp.where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return with_sign_of(jnp.where(bits(x) < 0, math.pi - angle, angle), y)


def _other_side(x: Array) -> Array:
    return jnp.sqrt((1 - x) * (1 + x))


REWRITES: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (sin, cos, tan, sinpi, cospi, atan2)
}
REWRITES |= {
    "atan": lambda x: atan2(x, jnp.ones_like(x)),
    "asin": in_float64(lambda x: atan2(x, _other_side(x))),
    "acos": in_float64(lambda x: atan2(_other_side(x), x)),
}
