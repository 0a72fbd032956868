"""Functions as polynomials, which any compiler can vectorise and fuse."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from numpy.polynomial import Chebyshev, Polynomial

FUSED = "jaxbandit_fused"  # a scope in which a product and a sum may share one rounding


def bits(x: Array) -> Array:
    """Reinterpret a float as a signed integer."""
    return lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))


def horner(x: Array, coefficients: Any) -> Array:
    """Evaluate a polynomial, whose coefficients start from the lowest power."""
    total: Any
    *lower, total = (np.asarray(c, x.dtype) if np.isscalar(c) else c for c in coefficients)
    with jax.named_scope(FUSED):
        for coefficient in reversed(lower):
            total = lax.add(lax.mul(total, x), coefficient)
    return total


def sine(angle: Array) -> Array:
    """Compute the sine of an angle in [-π/2, π/2]."""
    if angle.dtype == np.float32:  # interpolating sin(x)/x takes a term less than Taylor's series
        ratio = Chebyshev.interpolate(lambda u: np.sinc(u**0.5 / np.pi), 4, [0, np.pi**2 / 4])
        coefficients = list(ratio.convert(kind=Polynomial).coef)
    else:
        coefficients = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
    return angle * horner(angle * angle, coefficients)


def split_mantissa(x: Array) -> tuple[Array, Array]:
    """Find n and f with x = 2ⁿ·(1 + f), where 1 + f lies between √½ and √2."""
    digits, root_half = np.finfo(x.dtype).nmant, np.array(0.5**0.5, x.dtype).view(bits(x).dtype)
    shifted = bits(x) - root_half
    mantissa = lax.bitcast_convert_type((shifted & ((1 << digits) - 1)) + root_half, x.dtype)
    return (shifted >> digits).astype(np.int32).astype(x.dtype), mantissa - 1


def beyond_first_term(s: Array) -> Array:
    """Compute ln((1 + s)/(1 - s))/s - 2."""
    terms = 4 if s.dtype == np.float32 else 11
    return s * s * horner(s * s, [2 / (2 * k + 3) for k in range(terms)])


def log_of_mantissa(f: Array) -> Array:
    s = f / (2 + f)
    return f - s * (f - beyond_first_term(s))


def log(x: Array) -> Array:
    """Compute ln x, for positive numbers that are neither subnormal nor infinite."""
    n, f = split_mantissa(x)
    return n * math.log(2) + log_of_mantissa(f)
