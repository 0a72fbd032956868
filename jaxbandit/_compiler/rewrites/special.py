"""Error and gamma functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jaxtools.series import horner
from .elementary import exp, log, upper_half
from .simple import in_float64, with_sign_of
from .trigonometry import cospi, sinpi

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_SHIFT = 9  # Stirling's series is exact to rounding from about here


@functools.cache
def _fit(function: Callable[[np.ndarray], np.ndarray], degree: int) -> np.ndarray:
    """Fit a Chebyshev series to a smooth function on [-1, 1]."""
    points = np.cos(np.pi * (np.arange(8 * degree) + 0.5) / (8 * degree))
    basis, values = np.polynomial.chebyshev.chebvander(points, degree), function(points)
    series = np.linalg.lstsq(basis, values)[0]
    series += np.linalg.lstsq(basis, values - basis @ series)[0]
    return series


def _clenshaw(t: Array, series: np.ndarray) -> Array:
    twice, later, latest = t + t, jnp.zeros_like(t), jnp.zeros_like(t)
    for coefficient in series[:0:-1].astype(t.dtype):
        later, latest = latest, lax.add(lax.mul(twice, latest), lax.sub(coefficient, later))
    return t * latest + (series[0].astype(t.dtype) - later)


def _erfc_shape(t: np.ndarray) -> np.ndarray:
    from scipy.special import erfcx

    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * erfcx(x)


def _erfc_of_positive(x: Array) -> Array:
    x = jnp.minimum(x, 28)
    head = upper_half(x)
    decay = exp(-head * head, (head - x) * (head + x))
    return _clenshaw((x - 4) / (x + 4), _fit(_erfc_shape, 26)) / (1 + 2 * x) * decay


def _erf_near_zero(x: Array) -> Array:
    terms = [(-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(19)]
    return x * horner(x * x, [2 / math.sqrt(math.pi) * term for term in terms])


@in_float64
def erf(x: Array) -> Array:
    return jnp.where(abs(x) < 1, _erf_near_zero(x), with_sign_of(1 - _erfc_of_positive(abs(x)), x))


@in_float64
def erfc(x: Array) -> Array:
    tail = _erfc_of_positive(abs(x))
    return jnp.where(abs(x) < 0.5, 1 - _erf_near_zero(x), jnp.where(x < 0, 2 - tail, tail))


@functools.cache
def _erf_inv_shape(widest: float) -> Callable[[np.ndarray], np.ndarray]:
    def shape(t: np.ndarray) -> np.ndarray:
        from scipy.special import erfcinv, erfinv

        root = 2 + (t + 1) * (widest - 2) / 2
        w = (root - 2) * (root + 2)
        x = np.sqrt(-np.expm1(-w))
        return np.where(x < 0.5, erfinv(x), erfcinv(np.exp(-w) / (1 + x))) / x / root

    return shape


def erf_inv(x: Array) -> Array:
    """Invert erf by a series for erf⁻¹(x)/x, which is smooth in w = -ln(1 - x²) and grows as √w."""
    widest, degree = (4.5, 14) if x.dtype == np.float32 else (6.5, 46)
    root = jnp.sqrt(4 - log((1 - x) * (1 + x)))
    ratio = _clenshaw((root - 2) * (2 / (widest - 2)) - 1, _fit(_erf_inv_shape(widest), degree))
    return x * jnp.where(abs(x) == 1, np.inf, ratio * root)


def _at_a_pole(x: Array) -> Array:
    return (x <= 0) & (x == jnp.floor(x))


@in_float64
def lgamma(x: Array) -> Array:
    """Compute ln|Γ| by Stirling's series, after the recurrence has raised a small argument."""
    size = abs(x)
    small = size < _SHIFT
    z = jnp.where(small, size + _SHIFT, size)
    passed = jnp.where(small, functools.reduce(lax.mul, (size + k for k in range(_SHIFT))), 1)
    series = horner(1 / (z * z), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    value = (z - 0.5) * (log(z) - 1) - log(passed) + (math.log(2 * math.pi) - 1) / 2 + series / z
    value = jnp.where((size == 1) | (size == 2), 0, value)
    reflected = math.log(math.pi) - log(abs(sinpi(x))) - log(size) - value
    value = jnp.where(x < -1e-20, reflected, value)  # nearer to zero, both sides are -ln|x|
    return jnp.where(_at_a_pole(x) | (x == np.inf), np.inf, value)


@in_float64
def digamma(x: Array) -> Array:
    size = jnp.where(x < 0, 1 - x, x)
    z = size + _SHIFT
    series = horner(1 / (z * z), [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]) / (z * z)
    value = log(z) - 0.5 / z - series - sum(1 / (size + k) for k in reversed(range(_SHIFT)))
    reflected = value - math.pi * cospi(x) / sinpi(x)
    at_pole = jnp.where(x == 0, -1 / x, np.nan)  # as in SciPy; JAX 0.10 has NaN at zero too
    return jnp.where(_at_a_pole(x), at_pole, jnp.where(x < 0, reflected, value))


REWRITES: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (erf, erfc, erf_inv, lgamma, digamma)
}
