"""Random draws that a compiler can fuse with whatever uses them.

They are built on Threefry-2x32, JAX's own generator, but unrolled: on a CPU JAX keeps it as a loop,
which costs several times as much. Draws with different `stream` numbers are independent under one
key, and enabling float64 changes only their rounding. (`poisson` is JAX's own, and may differ.)
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.control_flow import never_eager
from .._jaxtools import series
from .._jaxtools.threefry import threefry

STREAM_VERSION = 1  # raise it whenever a seed would draw anything else

Shape = tuple[int, ...]

_u32 = np.uint32
_FORK = 0xFFFFFFFF  # a counter word that no stream uses
_ROUNDING = 1e-6  # as a share of the total: what `1 - sum(others)` may fall short of zero
NO_INDEX = -1


def as_key(key: Array) -> Array:
    """Accept old-style `PRNGKey` arrays beside typed keys."""
    if not isinstance(key, jax.Array | np.ndarray) or jax.random.key_data(key).shape != (2,):
        raise TypeError(f"key must be one key from jax.random.key(seed), not {key!r}")
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


def _key(word0: Array, word1: Array) -> Array:
    return jax.random.wrap_key_data(jnp.stack([word0, word1]), impl="threefry2x32")


def seed_key(seed: Array) -> Array:
    """Make the Threefry key of a seed, whichever generator JAX is set to."""
    return _key(jnp.zeros_like(seed), seed)


@never_eager
def fork(key: Array, number: Array | int) -> Array:
    """A key that is independent of `key`, for each whole `number` from 0."""
    return _key(*threefry(*jax.random.key_data(key), _u32(_FORK), jnp.asarray(number, _u32)))


@never_eager
def for_round(key: Array, t: Array) -> Array:
    """Round t's key. Threefry is a block cipher, so distinct keys need no hashing of their own."""
    word0, word1 = jax.random.key_data(key)
    t = t.astype(_u32)
    return _key(word0 ^ t, word1 + t * _u32(0x9E3779B9))


def _bits(key: Array, shape: Shape, stream: int) -> tuple[Array, Array]:
    counter = jnp.zeros(shape, _u32)
    for axis, size in enumerate(shape):
        counter = counter * _u32(size) + lax.broadcasted_iota(_u32, shape, axis)
    # Stream 0 is moved off the counters that `jax.random` uses with the same key.
    return threefry(*jax.random.key_data(key), _u32(2**31 + stream), counter)


def _unit(bits: Array) -> Array:
    """Into (0, 1), resolving 2⁻³¹ near zero, where the tails of other laws come from."""
    value = (bits >> _u32(1)).astype(jnp.int32).astype(float) * 2.0**-31 + 2.0**-32
    return jnp.minimum(value, 1 - jnp.finfo(value.dtype).epsneg)


@never_eager
def uniform(key: Array, shape: Shape = (), *, stream: int = 0) -> Array:
    """An array of `shape`, uniform strictly between 0 and 1."""
    return _unit(_bits(key, shape, stream)[0])


def exponential(key: Array, shape: Shape = (), *, stream: int = 0) -> Array:
    """An array of `shape`, exponential with mean 1."""
    return -jnp.log(uniform(key, shape, stream=stream))


@never_eager
def integer(key: Array, below: Array | int, shape: Shape = (), *, stream: int = 0) -> Array:
    """An int32 array of `shape`, uniform on 0 to `below` - 1."""
    # Scaling a float32 instead would skip rows of a large table.
    limit = jnp.asarray(below).astype(_u32)
    first, second = _bits(key, shape, stream)
    # A second word replaces a first that falls in the incomplete last cycle of the modulus.
    usable = first - lax.rem(first, limit) <= ~limit
    return lax.rem(jnp.where(usable, first, second), limit).astype(jnp.int32)


@never_eager
def normal(key: Array, shape: Shape = (), *, stream: int = 0) -> Array:
    """An array of `shape`, standard normal, by the Box-Muller transform."""
    # An even first axis takes both of its outputs.
    paired = bool(shape) and shape[0] % 2 == 0
    first, second = _bits(key, (shape[0] // 2, *shape[1:]) if paired else shape, stream)
    radius = jnp.sqrt(-2 * series.log(_unit(first)))
    if paired:
        radius, second = lax.optimization_barrier((radius, second))
        quarter_turn = lax.broadcasted_iota(_u32, (2, *second.shape), 0) << _u32(30)
        second = second + quarter_turn
    # Fold the full turn onto [-π/2, π/2], where the sine takes each of its values once.
    turn = lax.bitcast_convert_type(second, jnp.int32).astype(float)
    return (radius * series.sine(jnp.abs(turn) * (math.pi / 2**31) - math.pi / 2)).reshape(shape)


@never_eager
def sphere(key: Array, shape: Shape, *, stream: int = 0) -> Array:
    """An array of `shape`, uniform on the unit sphere along its last axis."""
    if shape[-1] == 1:  # a normal of exactly zero has no direction
        return jnp.where(uniform(key, shape, stream=stream) < 0.5, -1.0, 1.0)
    points = lax.optimization_barrier(normal(key, shape, stream=stream))
    squared = jnp.sum(points * points, axis=-1, keepdims=True)
    return points * lax.optimization_barrier(lax.rsqrt(jnp.maximum(squared, 1e-30)))


def poisson(key: Array, means: Array, *, stream: int = 0) -> Array:
    return jax.random.poisson(fork(key, stream), means).astype(float)


def gamma(key: Array, shapes: Array) -> Array:
    """Marsaglia and Tsang's rejection method, for shape parameters of at least 1."""
    mode = shapes - 1 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number, found = carry
        own = fork(key, number)
        z = normal(own, shapes.shape)
        step = z * lax.rsqrt(9 * mode)
        # The test is z²/2 + mode·(1 - v + ln v) with v = (1 + step)³, arranged not to cancel.
        bound = mode * (3 * (jnp.log1p(step) - step) + 1.5 * step**2 - step**3)
        accepted = (step > -1) & (-exponential(own, shapes.shape, stream=1) < bound)
        return number + 1, jnp.where((found < 0) & accepted, mode * (1 + step) ** 3, found)

    def unfinished(carry: tuple[Array, Array]) -> Array:
        return jnp.any((carry[1] < 0) & jnp.isfinite(mode) & (mode > 0))

    start = jnp.zeros((), jnp.int32), jnp.full_like(mode, -1)
    return lax.while_loop(unfinished, attempt, start)[1]


@never_eager
def beta(key: Array, a: Array | float, b: Array | float, *, stream: int = 0) -> Array:
    """Beta(a, b), elementwise, for positive `a` and `b` that broadcast together."""
    shapes = jnp.stack(jnp.broadcast_arrays(a, b)).astype(float)
    key = fork(key, 2**31 + stream) if stream else key
    # Below 1, Gamma(s) is Gamma(s + 1)·U^(1/s). The powers are divided as logarithms, since both
    # may underflow.
    small = shapes < 1
    good, bad = gamma(key, shapes + small)
    logs = jnp.where(small, -exponential(fork(key, 2**31), shapes.shape) / shapes, 0.0)
    drawn = good / (good + bad * jnp.exp(logs[1] - logs[0]))
    return jnp.where(jnp.all(shapes > 0, axis=0), drawn, jnp.nan)


@never_eager
def categorical(key: Array, weights: Array, *, stream: int = 0) -> Array:
    """An index drawn in proportion to `weights`, or `NO_INDEX` if none of them is positive."""
    running = jnp.cumsum(weights)
    positions = jnp.arange(len(weights), dtype=jnp.int32)
    last = jnp.max(jnp.where(weights > 0, positions, NO_INDEX))
    passed = (running > uniform(key, stream=stream) * running[-1]) & (weights > 0)
    return jnp.min(jnp.where(passed, positions, last))


def usable(weights: Array, total: Array) -> Array:
    """Mark the positive weights; none, if one is NaN, infinite or negative beyond rounding."""
    return (weights > 0) & (total < jnp.inf) & (jnp.min(weights) >= -_ROUNDING * total)


def checked_categorical(key: Array, weights: Array, *, stream: int = 0) -> Array:
    """Draw an index from a user's weights, or `NO_INDEX` if they are invalid."""
    weights = jnp.where(usable(weights, jnp.sum(weights)), weights, 0.0)
    return categorical(key, weights, stream=stream)
