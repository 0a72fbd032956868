"""Exponentials and logarithms. LLVM would call the C library for one lane at a time.

Subnormal numbers are handled, since a GPU keeps them. A processor is told to count them as zero.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jaxtools import series
from ..._jaxtools.series import bits, horner
from .simple import in_float64, with_sign_of

# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2 = {
    4: (0.693145751953125, 1.4286068203094173e-06),
    8: (0.6931471803691238, 1.9082149292705877e-10),
}


def upper_half(x: Array) -> Array:
    """Cut a float64 to 26 bits, so that the product of two is exact."""
    return lax.bitcast_convert_type(bits(x) & -(1 << 27), x.dtype)


def _power_of_two(n: Array, dtype: Any) -> Array:
    info = np.finfo(dtype)
    biased = (n + (info.maxexp - 1)).astype(f"i{dtype.itemsize}")
    return lax.bitcast_convert_type(biased << info.nmant, dtype)


def _scaled(x: Array, n: Array) -> Array:
    """Compute x·2ⁿ in two steps, since 2ⁿ alone may overflow where the result does not."""
    return x * _power_of_two(n >> 1, x.dtype) * _power_of_two(n - (n >> 1), x.dtype)


def _expm1_near_zero(r: Array) -> Array:
    """Compute eʳ - 1, for |r| ≤ ½·ln 2."""
    degree = 7 if r.dtype == np.float32 else 13
    return r + r * r * horner(r, [1 / math.factorial(k) for k in range(2, degree + 1)])


def _split_exponent(x: Array, tail: Array | None = None) -> tuple[Array, Array]:
    """Find n and p with exp(x + tail) = 2ⁿ·(1 + p)."""
    (high, low), most = _LN2[x.dtype.itemsize], 0.9 * np.finfo(x.dtype).maxexp
    x = jnp.where(x > most, most, jnp.where(x < -most, -most, x))
    n = lax.round(x * math.log2(math.e), lax.RoundingMethod.TO_NEAREST_EVEN)
    r = x - n * high - n * low
    # Adding 1.5·2²³ leaves a small whole number in the last bits, with no conversion to guard.
    whole = bits(n.astype(np.float32) + 1.5 * 2**23) - 0x4B400000
    return whole, _expm1_near_zero(r if tail is None else r + tail)


def exp(x: Array, tail: Array | None = None) -> Array:
    n, p = _split_exponent(x, tail)
    return _scaled(1 + p, n)


def exp2(x: Array) -> Array:
    most = 1.25 * np.finfo(x.dtype).maxexp
    x = jnp.clip(x, -most, most)
    return _scaled(
        1 + _expm1_near_zero((x - jnp.round(x)) * math.log(2)), jnp.round(x).astype(np.int32)
    )


def expm1(x: Array) -> Array:
    n, p = _split_exponent(x)
    scale = _power_of_two(jnp.clip(n, -60, 60), x.dtype)
    return jnp.where(x == 0, x, jnp.where(n > 60, _scaled(1 + p, n), scale * p + (scale - 1)))


def _split_mantissa(x: Array) -> tuple[Array, Array]:
    """Find n and f with x = 2ⁿ·(1 + f), for subnormal numbers too."""
    info = np.finfo(x.dtype)
    n, f = series.split_mantissa(jnp.where(x < info.tiny, x * 2.0**info.nmant, x))
    return jnp.where(x < info.tiny, n - info.nmant, n), f


def _with_limits_of_log(x: Array, ordinary: Array) -> Array:
    below = jnp.where(x == 0, np.array(-np.inf, x.dtype), np.array(np.nan, x.dtype))
    return jnp.where(x > 0, jnp.where(x < np.inf, ordinary, x), below)


def log(x: Array) -> Array:
    n, f = _split_mantissa(x)
    return _with_limits_of_log(x, n * math.log(2) + series.log_of_mantissa(f))


def log2(x: Array) -> Array:
    n, f = _split_mantissa(x)
    return _with_limits_of_log(x, n + series.log_of_mantissa(f) * math.log2(math.e))


def log1p(x: Array) -> Array:
    rounded = 1 + x
    lost = jnp.where((rounded > 0) & (rounded < np.inf), (x - (rounded - 1)) / rounded, 0)
    return jnp.where(x == 0, x, log(rounded) + lost)


def logistic(x: Array) -> Array:
    return 1 / (1 + exp(-x))


def tanh(x: Array) -> Array:
    grown = expm1(2 * jnp.minimum(abs(x), 20))
    return with_sign_of(grown / (grown + 2), x)


def _half_exp(x: Array) -> Array:
    n, p = _split_exponent(x)
    return _scaled(1 + p, n - 1)


@in_float64
def sinh(x: Array) -> Array:
    grown = expm1(abs(x))
    return with_sign_of(
        jnp.where(abs(x) < 20, (grown + grown / (grown + 1)) / 2, _half_exp(abs(x))), x
    )


@in_float64
def cosh(x: Array) -> Array:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@in_float64
def asinh(x: Array) -> Array:
    size, huge = abs(x), abs(x) > 1e17
    argument = jnp.where(huge, size, size + size * size / (1 + jnp.sqrt(1 + size * size)))
    return with_sign_of(log1p(argument) + jnp.where(huge, math.log(2), 0), x)


@in_float64
def acosh(x: Array) -> Array:
    over, huge = x - 1, x > 1e17
    argument = jnp.where(huge, x, over + jnp.sqrt(over * (over + 2)))
    return jnp.where(x < 1, np.nan, log1p(argument) + jnp.where(huge, math.log(2), 0))


@in_float64
def atanh(x: Array) -> Array:
    return with_sign_of(abs(log1p(2 * abs(x) / (1 - abs(x)))) / 2, x)


def _log_in_two_parts(x: Array) -> tuple[Array, Array]:
    """Compute ln x to some 60 bits, since a power multiplies its error by up to 700."""
    (high, low), (n, f) = _LN2[8], _split_mantissa(x)
    s = f / (2 + f)
    s_high, f_high = upper_half(s), upper_half(f)
    s_low = (f - 2 * s_high - s_high * f_high - s_high * (f - f_high)) / (2 + f)
    small = 2 * s_low + s * series.beyond_first_term(s) + n * low
    head = upper_half(n * high + 2 * s_high + small)
    return head, n * high - head + 2 * s_high + small


@in_float64
def power(x: Array, y: Array) -> Array:
    size, ordinary = abs(x), (abs(x) > 0) & (abs(x) < np.inf)
    head, tail = _log_in_two_parts(size)
    bounded = jnp.clip(y, -1e30, 1e30)
    y_high = upper_half(bounded)
    large, small = y_high * head, (bounded - y_high) * head + bounded * tail
    result = exp(large, jnp.where(abs(large) < 800, small, 0))
    result = jnp.where(ordinary, result, jnp.where((size > 1) == (y > 0), np.inf, 0))
    whole, odd = jnp.floor(y) == y, jnp.floor(y / 2) != y / 2
    result = jnp.where(whole & odd, with_sign_of(result, x), result)
    undefined = (x != x) | (y != y) | ((x < 0) & ordinary & ~whole)
    return jnp.where((y == 0) | (x == 1), 1, jnp.where(undefined, np.nan, result))


@in_float64
def cbrt(x: Array) -> Array:
    rough = exp(log(abs(x)) / 3)
    root = rough + (abs(x) / (rough * rough) - rough) / 3
    return jnp.where((rough > 0) & (rough < np.inf), with_sign_of(root, x), x)


_HYPERBOLIC = sinh, cosh, tanh, asinh, acosh, atanh
REWRITES: dict[str, Callable[..., Any]] = {"pow": power} | {
    x.__name__: x for x in (exp, exp2, expm1, log, log2, log1p, logistic, cbrt, *_HYPERBOLIC)
}
