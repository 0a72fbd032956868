"""Elementwise primitives that are exact, or one rounding away from it."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jaxtools.jaxprs import expand
from ..._jaxtools.series import bits, horner


def with_sign_of(size: Array, x: Array) -> Array:
    """Copy the sign of `x` to a `size` that is not negative."""
    sign = bits(x) & np.iinfo(bits(x).dtype).min
    return lax.bitcast_convert_type(bits(size) | sign, size.dtype)


def ordinal(x: Array) -> Array:
    """Map floats to integers in their total order: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    return jnp.where(bits(x) < 0, bits(x) ^ np.iinfo(bits(x).dtype).max, bits(x))


def in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compute a function in float64 and round it, for those that are seldom hot."""

    @functools.wraps(function)
    def widened(*operands: Array) -> Array:
        return function(*(x.astype(np.float64) for x in operands)).astype(operands[0].dtype)

    return widened


def sign(x: Array) -> Array:
    return jnp.where(x > 0, jnp.ones_like(x), jnp.where(x < 0, -jnp.ones_like(x), x))


def integer_pow(x: Array, *, y: int) -> Array:
    """Raise to a whole power by squaring, from the lowest bit of the exponent."""
    factors = []
    for digit in reversed(f"{abs(y):b}"):
        factors += [x] * int(digit)
        x = lax.mul(x, x)
    product = functools.reduce(lax.mul, factors) if factors else jnp.ones_like(x)
    return 1 / product if y < 0 else product


def nextafter(x: Array, toward: Array) -> Array:
    x, toward = jnp.broadcast_arrays(x, toward)
    magnitude = np.iinfo(bits(x).dtype).max
    step = jnp.where(ordinal(toward) > ordinal(x), 1, -1) * jnp.where(bits(x) < 0, -1, 1)
    moved = lax.bitcast_convert_type(bits(x) + step.astype(bits(x).dtype), x.dtype)
    least = with_sign_of(lax.bitcast_convert_type(jnp.ones_like(bits(x)), x.dtype), toward)
    is_zero = bits(x) & magnitude == 0
    arrived = (bits(x) == bits(toward)) | (is_zero & (bits(toward) & magnitude == 0))
    result = jnp.where(arrived, toward, jnp.where(is_zero, least, moved))
    return jnp.where((x != x) | (toward != toward), np.nan, result)


def rem(x: Array, y: Array) -> Array:
    """Take the remainder by long division, which is exact. LLVM's own is not, on a GPU."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return lax.sub(x, lax.mul(lax.div(x, y), y))
    x, y = jnp.broadcast_arrays(x, y)
    divisor, digits = abs(y), np.finfo(x.dtype).nmant
    defined = (abs(x) < np.inf) & (divisor > 0)
    # A subnormal divisor has no exponent to raise. It is scaled up, and so is a small dividend.
    subnormal = divisor < np.finfo(x.dtype).tiny
    normal = jnp.where(subnormal, divisor * 2.0**digits, divisor)

    def too_large(left: Array) -> Array:
        return defined & (left >= divisor) & (left > 0)

    def subtract(left: Array) -> Array:
        small = subnormal & (left < 1)
        scaled = jnp.where(small, left * 2.0**digits, left)
        doublings = (bits(scaled) - bits(normal)) >> digits
        rest = scaled - lax.bitcast_convert_type(bits(normal) + (doublings << digits), x.dtype)
        return jnp.where(too_large(left), jnp.where(small, rest * 2.0**-digits, rest), left)

    left = lax.while_loop(lambda left: too_large(left).any(), subtract, abs(x))
    return jnp.where(defined, with_sign_of(left, x), np.nan)


REWRITES: dict[str, Callable[..., Any]] = {
    "sign": sign,
    "rem": rem,
    "integer_pow": integer_pow,
    "nextafter": nextafter,
    "square": lambda x: lax.mul(x, x),
    "rsqrt": lambda x: lax.div(np.ones((), x.dtype), lax.sqrt(x)),
    "is_finite": lambda x: lax.lt(lax.abs(x), np.array(np.inf, x.dtype)),
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "eq_to": lambda a, b: ordinal(a) == ordinal(b),
    "le_to": lambda a, b: ordinal(a) <= ordinal(b),
    "lt_to": lambda a, b: ordinal(a) < ordinal(b),
    # The rest are primitives only from JAX 0.11 or 0.12.
    "call_hi_primitive": expand,
    "fmuladd": lambda a, b, c: a * b + c,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "polynomial": lambda x, *coefficients: horner(x, coefficients) + jnp.zeros_like(x),
}
